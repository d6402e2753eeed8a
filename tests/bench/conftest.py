import sys
from pathlib import Path

# `bench` is not installed with Tercet: it runs from the checkout.
sys.path.append(str(Path(__file__).parents[2]))
