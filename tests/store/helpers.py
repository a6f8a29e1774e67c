from robofeed import open_dataset
from robofeed.cli import main
from robofeed.convert.store import convert_table


def store_of(source, store, **options):
    return convert_table(open_dataset(source)._table, store, **{"n_workers": 1, **options})


def cli(*words):
    try:
        return main(["convert", *map(str, words)])
    except SystemExit as exit:
        return exit.code


def stored_bytes(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def contents(folder, **options):
    """Give every array and frame of a dataset, by episode."""
    return {
        episode.id: [
            *(episode.array(key).tolist() for key in sorted(episode.keys)),
            *(episode.frame(c, t).tobytes() for c in episode.cameras for t in range(len(episode))),
        ]
        for episode in open_dataset(folder, **options)
    }
