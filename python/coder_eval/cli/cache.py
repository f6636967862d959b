"""`cache`: what `prepare` and `env_packages` keep between runs."""

from typing import Annotated

import typer

commands = typer.Typer()


@commands.command()
def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Remove every entry that no run is using.")] = False,
) -> None:
    """Show or clear the cache of prepared workspaces and installed packages."""
    from coder_eval.environment import load_environment
    from coder_eval.sandboxes.workspace.cache import Cache, cache_folder, limit_bytes

    env = load_environment()
    store = Cache(cache_folder(env), limit_bytes(env))
    in_use = store.clear() if clear else 0
    count, size = store.usage()
    print(f"folder   {store.folder}")
    print(f"entries  {count}")
    print(f"size     {size / 1e6:,.0f} MB of {store.limit / 1e6:,.0f} MB")
    if in_use:
        print(f"in use   {in_use}, which a run still needs")
