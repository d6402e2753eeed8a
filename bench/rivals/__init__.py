"""The rivals, each in its best ordinary set-up and doing the same work as Tercet."""
