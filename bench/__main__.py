"""The command line: `python -m bench`, from the checkout."""

from datetime import UTC, datetime
from pathlib import Path

import click
import msgspec
from msgspec.structs import replace

from bench import harness, report
from bench.scenarios import SCENARIOS

CONTENDERS = list(dict.fromkeys(c.name for s in SCENARIOS.values() for c in s.contenders))
COUNT = click.IntRange(min=1)
SECONDS = click.FloatRange(min=0.01)


@click.command(epilog="\n\n".join(f"{s.name}: {s.title}" for s in SCENARIOS.values()))
@click.argument("names", metavar="[SCENARIO]...", nargs=-1, type=click.Choice(list(SCENARIOS)))
@click.option("--rounds", type=COUNT, default=3, show_default=True)
@click.option("--concurrency", type=COUNT, help="Connections, or senders to an actor.")
@click.option("--duration", "seconds", type=SECONDS, help="Seconds measured in each round.")
@click.option("--warmup", "warmup_seconds", type=SECONDS, help="Seconds of load before that.")
@click.option(
    "--only", type=click.Choice(CONTENDERS), multiple=True, help="A contender to run; repeatable."
)
@click.option(
    "--output",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    default=harness.CHECKOUT / "bench" / "results",
    help="Where the JSON goes, and Tercet's state while it runs.  [default: bench/results]",
)
def main(
    names: tuple[str, ...], rounds: int, only: tuple[str, ...], output: Path, **load: float | None
) -> None:
    """Measures Tercet beside its rivals, in every scenario or the named ones.

    Each scenario has its own concurrency, duration and warm-up, unless they are given.
    """
    started = datetime.now(UTC)
    changes = {field: value for field, value in load.items() if value is not None}
    output.mkdir(parents=True, exist_ok=True)
    machine = report.describe_machine(output)
    click.echo(machine)
    outcomes = []
    for scenario in [SCENARIOS[name] for name in names or SCENARIOS]:
        contenders = [c for c in scenario.contenders if not only or c.name in only]
        if contenders:
            chosen = replace(
                scenario, load=replace(scenario.load, **changes), contenders=contenders
            )
            outcomes.append(report.sum_up(chosen, harness.run(chosen, rounds, output)))

    file = output / f"{started:%Y%m%d-%H%M%S}.json"
    results = {"started": started, "machine": machine, "scenarios": outcomes}
    file.write_bytes(msgspec.json.format(msgspec.json.encode(results)))
    click.echo("\n\n".join(["", *map(report.render, outcomes), report.LEGEND, f"Wrote {file}"]))
    if any(entry.failed for outcome in outcomes for entry in outcome.contenders):
        raise SystemExit(1)


if __name__ == "__main__":
    main(prog_name="python -m bench")
