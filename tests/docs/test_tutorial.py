import re
import subprocess
from pathlib import Path

TUTORIAL = Path(__file__).parents[2] / "docs/tutorial.md"


def test_the_tutorial_does_what_it_says(sandbox, tmp_path):
    """On the shared sandbox, so without the blocks that start and stop one."""
    blocks = re.findall(r"```sh\n(.*?)```", TUTORIAL.read_text(), re.S)
    script = "".join(block for block in blocks if not re.match("towpath (sandbox|standalone)", block))
    person = {
        f"GIT_{role}_{field}": "reader" for role in ("AUTHOR", "COMMITTER") for field in ("NAME", "EMAIL")
    }
    variables = sandbox.variables | person | {"GIT_CONFIG_GLOBAL": "/dev/null"}

    told = subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=variables, capture_output=True, text=True)

    assert told.returncode == 0, told.stdout + told.stderr
    assert "exit code 1" in told.stdout and "it failed in dev" in told.stdout
    digests = set()
    for cluster in ("lab", "us"):
        web = sandbox.clusters[cluster].get("deployment", "web", "hello")
        image = web["spec"]["template"]["spec"]["containers"][0]["image"]
        assert image.startswith(sandbox.clusters[cluster].registry)
        digests.add(image.partition("@")[2])
    assert len(digests) == 1
