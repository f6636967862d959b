import subprocess
import sys

HEAVY = {"aiohttp", "anthropic", "genai_prices", "google", "httpx2", "jinja2", "pytest", "ray", "rich", "typer"}


def test_the_spi_and_the_test_kit_import_nothing_heavy():
    program = "import sys, coder_eval.spi as spi, coder_eval.testing; print(spi.SPI_VERSION, *sys.modules)"
    version, *modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert version == "1"
    assert not HEAVY & set(modules)
