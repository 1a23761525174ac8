"""Usage: sacctmgr [-n] [-p|-P] list accounts|associations|users|qos [format=FIELD[%WIDTH],...]

List the queues as accounts, or the priority classes as QOS. Snakemake checks an account by it.
The fields are Account, User, Cluster, Name and Priority. To change any, use `berth apply`.
"""

from berth.model.text import plain
from berth.slurm.arguments import Grammar, entries, parse, tells_of_itself
from berth.slurm.features import names_of
from berth.slurm.pool import Pool, on_pool
from berth.slurm.terminal import SlurmError

_GRAMMAR = Grammar("h|help s|associations n|noheader p|parsable P|parsable2 r|readonly Q|quiet")
_FORMATS = {
    "accounts": "Account",
    "associations": "Cluster,Account,User",
    "users": "User,Account",
    "qos": "Name,Priority",
}
_WIDTH = 10


def main(words: list[str]) -> int:
    arguments = parse(_GRAMMAR, words)
    options, (verb, entity, *rest) = arguments.options, [*arguments.rest, "", ""]
    if tells_of_itself(options, __doc__):
        return 0
    what = next((each for each in _FORMATS if entity and each.startswith(entity.lower())), None)
    if verb.lower() not in ("list", "show") or what is None:
        raise SlurmError(f"only `list` is supported, of {', '.join(_FORMATS)}: see `berth apply`")
    given = [word.partition("=")[2] for word in rest if word.lower().startswith("format=")]
    columns = [entry.partition("%")[::2] for entry in entries(given or [_FORMATS[what]])]
    table = [
        [plain(row.get(name.lower(), "")) for name, _ in columns]
        for row in on_pool(lambda pool: _rows(pool, what))
    ]
    for line in table if "noheader" in options else [[name.title() for name, _ in columns], *table]:
        if options.keys() & {"parsable", "parsable2"}:
            print("|".join(line) + "|" * ("parsable2" not in options))
        else:
            widths = (int(width[:4]) if width.isdecimal() else _WIDTH for _, width in columns)
            print("".join(f"{text:>{width}} " for text, width in zip(line, widths, strict=True)))
    return 0


async def _rows(pool: Pool, what: str) -> list[dict[str, str]]:
    config = await pool.config()
    if what == "qos":
        classes = config.priority_classes.items()
        return [{"name": name, "priority": str(each.priority)} for name, each in classes]
    shared = {"cluster": pool.name, "user": await pool.user() or ""}
    names = (each for name, queue in config.queues.items() for each in names_of(name, queue))
    return [shared | {"account": each} for each in names]
