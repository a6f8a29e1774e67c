"""How well `robofeed check` finds bad demonstrations, and whether mending them helps a policy."""
