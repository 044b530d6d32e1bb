"""Plant random secrets by every route, and search every byte and name of all that evenbench writes."""

import base64
import io
import json
import random
import shlex
import string
from pathlib import Path
from urllib.parse import quote

import pytest
from support import everything_in

import evenbench
from evenbench.cli.report import Format, _render
from evenbench.pipeline.local_run import manifest_for
from evenbench.remote.sites.bundle import bundle_for
from evenbench.remote.sites.export import export
from evenbench.shapes import report_of
from evenbench.store.public_copy import pack
from evenbench.store.run_folder import RunFolder
from evenbench.study.plan import make_plan
from evenbench.study.request import Request, document_for
from evenbench.study.site_config import stored_site
from evenbench.util.progress import Progress
from evenbench.util.redaction import Redactor, redactor

PUNCTUATION = " !\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~é"
#: Ways to type a word for the shell.
QUOTINGS = [
    shlex.quote,
    lambda text: "".join(letter if letter.isalnum() else f"\\{letter}" for letter in text),
    lambda text: '"' + "".join(f"\\{letter}" if letter in '$`"\\' else letter for letter in text) + '"',
    lambda text: shlex.quote(text[:9]) + shlex.quote(text[9:]),
]


class Planter:
    """Make secrets of three random pieces, of which none may be found afterwards."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pieces = []

    def secret(self, joints=PUNCTUATION):
        pieces = ["Q" + "".join(self.random.choices(string.ascii_letters, k=6)) + "7" for _ in range(3)]
        self.pieces += pieces
        return pieces[0] + "".join(self.random.choice(joints) + piece for piece in pieces[1:])

    def typed(self, before=""):
        return self.random.choice(QUOTINGS)(before + self.secret())

    def commands(self):
        """Each prints its secret too."""
        return [
            f"PGPASSWORD={self.typed()} printenv PGPASSWORD",
            f"export API_KEY={self.typed()}; printenv API_KEY | base64",
            f"echo --password {self.typed()} --hf-token={self.typed()}",
            f"echo {self.typed('--db.password=')} -H {self.typed('X-Api-Key: ')}",
            f"echo curl -u {self.typed('me:')} https://me:{self.secret('@:!+')}@example.org",
            f"echo 'example.org/v1?anything={self.secret('-._~')}&{self.secret('-._~')}'",
            f"echo --config {shlex.quote(json.dumps({'clientSecret': self.secret()}))}",
            "sh -c " + self.random.choice(QUOTINGS)(f"true && echo --secret {self.typed()}"),
            f"set -x; true --passphrase {self.typed()}; false",
        ]

    def found_in(self, content):
        lowered = content.lower()
        return [piece for piece in self.pieces if piece.lower().encode() in lowered]

    def leaks(self, folder):
        return {name: found for name, content in everything_in(folder) if (found := self.found_in(content))}


@pytest.fixture(autouse=True)
def forgotten_afterwards(monkeypatch):
    monkeypatch.setattr(redactor, "_values", {})


def publish(run):
    """Write every report and both kinds of pack beside the run."""
    report = report_of(run.analysis)
    for form in set(Format) - {Format.acceptance}:
        for samples in (False, True):
            output = run.path.with_name(f"report-{samples}.{form}")
            output.write_text(_render(report, form, samples, output))
    pack(RunFolder(run.path), run.path.with_name("public.zip"), small=False)
    pack(RunFolder(run.path), run.path.with_name("small"), small=True)


def planted_study(planter, monkeypatch):
    secret = planter.secret
    monkeypatch.setenv("SERVICE_TOKEN", secret())
    files = {
        ".gitignore": "local.*\nprivate/\n",
        "local.yaml": secret(),
        "lib/private/notes.txt": secret(),
        "lib/.aws/config": secret(),
        "kaggle.json": secret(),
        "lib/prod-credentials.yaml": secret(),
        "runs/earlier/run.json": json.dumps({"format": 1, "evenbench": secret()}),
        "lib/settings.py": f"PASSWORD = {secret()!r}\nURL = 'https://example.org/x?sig={secret('-_')}'\n",
        "lib/settings.json": json.dumps({"apiKey": secret()}),
        "lib/settings.ini": f"password = {secret('!#$%&*+/?@^~;')}\n",
        "job": f"export DB_PASSWORD={shlex.quote(secret())}\nprintenv DB_PASSWORD SERVICE_TOKEN\ncat $EVENBENCH_JOB\n",
    }
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    Path("lib/notepad.txt").write_text(f"API_KEY={secret('-_')}", encoding="utf-16")
    Path("lib/linked").symlink_to(".aws/config")
    params = {"credentials": {"pin": secret()}, "log": f"https://example.org?k={secret('-_')}"}
    return {
        "rounds": 1,
        "contenders": [
            *({"command": command} for command in planter.commands()),
            {"name": "files", "command": "sh job", "files": [".", "*.yaml"], "params": params},
            {"name": "swept", "command": "printenv MY_SECRET", "env": {"MY_SECRET": secret()}},
            {"name": "keys", "command": "true", "params": {"api_key": [secret(), secret()]}},
            {"name": "commands", "command": [f"true --token {planter.typed()}" for _ in range(2)]},
        ],
    }


@pytest.mark.parametrize("seed", range(12))
def test_a_command_is_stored_without_its_secrets_and_run_as_typed(seed):
    planter = Planter(seed)
    fresh = Redactor()
    for command in planter.commands():
        stored = fresh.redact_command(command)
        assert planter.found_in(stored.encode()) == [], (command, stored)
        assert fresh.restore(stored) == command


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 5))])
def test_no_secret_is_in_a_run_its_reports_or_its_packs(seed, tmp_path_factory, monkeypatch):
    planter = Planter(seed)
    out = tmp_path_factory.mktemp("out")
    run = evenbench.run(planted_study(planter, monkeypatch), out / "run")
    assert [row["status"] for row in run.results].count("failed") == 1
    kept = ["job", "lib/notepad.txt", "lib/settings.ini", "lib/settings.json", "lib/settings.py"]
    assert run.manifest.plan.files == kept
    publish(run)
    assert planter.leaks(out) == {}
    encoded = base64.b64encode(redactor.restore("<secret:API_KEY>").encode())[:12]
    assert not any(encoded in content for _, content in everything_in(out))


def test_no_secret_is_in_what_a_site_is_sent_or_in_an_image(tmp_path_factory, monkeypatch):
    planter = Planter(0)
    out = tmp_path_factory.mktemp("out")
    study = planted_study(planter, monkeypatch) | {"sites": [{"name": "pod", "kind": "kubernetes", "image": "python"}]}
    manifest = manifest_for(make_plan(document_for(Request(study))))
    monkeypatch.setattr("evenbench.remote.sites.bundle.PACKAGE", tmp_path_factory.mktemp("package"))
    monkeypatch.setattr("evenbench.remote.sites.bundle.Bundle.add_pip", lambda _: None)
    export(manifest, out / "image", Progress())
    run = RunFolder.create(manifest, out / "run")
    archive = io.BytesIO()
    bundle_for(manifest, run.path, stored_site(manifest.plan.sites[0]), "job", {}).write_archive(archive)
    (out / "bundle.tar.gz").write_bytes(archive.getvalue())
    assert list(out.glob("image/**/files/lib/settings.py"))
    assert planter.leaks(out) == {}


def test_no_secret_of_a_servers_address_or_key_is_kept(server, tmp_path_factory, monkeypatch):
    planter = Planter(0)
    out = tmp_path_factory.mktemp("out")
    monkeypatch.setenv("GATEWAY", planter.secret("-_"))
    mock = server()
    refusing = server(key="another")  # It repeats the key that it was sent.
    urls = [f"{mock.url}?key={planter.secret('-_')}&api-version=2024-10-21&x={quote(planter.secret(), safe='')}"]
    urls += [f"{refusing.url.removeprefix('http://').removesuffix('/v1')}?code={planter.secret('-_')}"]
    settings = {"requests": 1, "output_tokens": 2, "api_key_env": "GATEWAY", "extra": {"api_key": planter.secret()}}
    runs = [evenbench.load(url, "mock", out=out / str(number) / "run", **settings) for number, url in enumerate(urls)]
    for run in runs:
        publish(run)
    assert [run.ok for run in runs] == [True, False]
    assert "api-version=2024-10-21" in runs[0].manifest.plan.contenders[0].url
    assert planter.leaks(out) == {}
