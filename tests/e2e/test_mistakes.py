"""Each gets a message that names the cause, and changes nothing. `sandbox.towpath` fails on a traceback."""

import socket


def test_an_unknown_app_commit_or_image_is_named(app, sandbox):
    dev = app.target("lab", "dev")
    app.build("1")
    app.commit(web=app.deployment("1"))
    app.configure(dev=[dev])
    app.release("1")
    before = app.versions(dev)

    unknown_app = sandbox.towpath("release", f"{app.name}x", "1", expect=1)
    unknown_commit = app.release("2", "--commit", "0123456", expect=1)
    unknown_image = app.release("3", "--image", app.image("missing"), expect=1)
    app.build("4")
    unmatched_image = app.release("4", "--image", f"nginx={app.image('4')}", expect=1)
    contradiction = app.release("1", "--commit", "main", expect=1)
    app.release("5")

    assert f"there is no pipeline {app.name}x; did you mean {app.name}?" in unknown_app.text
    assert "0123456" in unknown_commit.stdout
    assert app.image("missing") in unknown_image.stdout
    assert "--image nginx matches no image" in unmatched_image.stdout
    assert "a release never changes" in contradiction.text
    assert app.versions(dev) == before


def test_a_malformed_document_is_refused_whole_with_its_file_and_line(app, sandbox, tmp_path):
    file = tmp_path / "pipelines.yaml"
    pipeline = """\
apiVersion: towpath/v1
kind: Pipeline
metadata: {name: %s}
spec:
  source: {repo: "https://git.example.com/environments.git"}
  environments:
    - name: dev
      %s: [{cluster: %s, namespace: dev}]
"""
    sound = pipeline % (app.name, "targets", "lab") + "---\n"

    file.write_text(sound + pipeline % ("other", "tragets", "lab"))
    misspelt = sandbox.towpath("configure", "-f", file, expect=2)
    file.write_text(sound + pipeline % ("other", "targets", "labb"))
    unknown = sandbox.towpath("configure", "-f", file, expect=1)

    assert f"{file}:17" in misspelt.stderr and "did you mean targets?" in misspelt.stderr
    assert f"{file}:17" in unknown.stderr and "did you mean lab?" in unknown.stderr
    assert "there is no pipeline" in sandbox.towpath("release", app.name, "1", expect=1).text


def test_an_unreachable_broker_is_named(sandbox):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        variables = {"TOWPATH_BUS_URL": f"kafka://{address}", "TOWPATH_BUS_TIMEOUT": "1s"}

        for command in (["release", "shop", "1"], ["status"]):
            [line] = sandbox.towpath(*command, variables=variables, expect=3).text.splitlines()
            assert address in line
