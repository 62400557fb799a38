"""Install conda-forge's Python: `python install_python.py VERSION PREFIX`.

Debian packages one Python for each release, and the board's server is tested on an older one.
"""

import asyncio
import sys

from rattler import VirtualPackage, install, solve


async def install_python(version: str, prefix: str) -> None:
    records = await solve(
        ["conda-forge"], [f"python {version}.*"], virtual_packages=VirtualPackage.detect()
    )
    await install(records, prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install_python(*sys.argv[1:]))
