"""Tokens and keys reach the contender, and never a run or a report."""

import os
from pathlib import Path

import pytest
from support import write_study

import evenbench
from evenbench.shapes.serving.server import key_variables
from evenbench.study.plan import make_plan
from evenbench.study.request import Request, document_for
from evenbench.util.redaction import Redactor

SECRETS = {
    "SERVICE_TOKEN": "from-the-shell",
    "DB_PASSWORD": "from-the-study",
    "API_KEY": "from-the-command",
    "ACCESS_TOKEN": "from-the-params",
    "CLIENT_SECRET": "from-the-script-1",
}


def test_secrets_reach_the_contender_and_no_file(cli):
    Path("job.sh").write_text(
        'client_secret="from-the-script-1"\n'
        'echo "$SERVICE_TOKEN $DB_PASSWORD $2 $client_secret" | tee "$SEEN"\n'
        'grep -o "from-the-params" "$EVENBENCH_JOB" | tee -a "$SEEN"\n'
    )
    Path("kit").mkdir()
    Path("kit/.env").write_text("ANYTHING=from-the-dotenv")
    seen = Path("seen").absolute()
    good = {"command": "sh job.sh --api-key from-the-command", "files": ["kit"]}
    good |= {"env": {"DB_PASSWORD": "from-the-study", "SEEN": str(seen)}, "params": {"access_token": "from-the-params"}}
    study = write_study(good, {"name": "bad", "command": "echo Error: $SERVICE_TOKEN; false"}, rounds=1)
    done = cli("run", study, "--out", "run", status=1, env=os.environ | {"SERVICE_TOKEN": "from-the-shell"})
    assert set(seen.read_text().split()) == set(SECRETS.values())
    assert "from-the" not in done.stdout + done.stderr
    assert [path for path in Path("run").rglob("*") if path.is_file() and "from-the" in path.read_text()] == []

    seen.unlink()
    assert "Export it as" in cli("reproduce", "run", status=2).stderr
    cli("reproduce", "run", status=1, env=os.environ | SECRETS)
    assert set(seen.read_text().split()) == set(SECRETS.values())


@pytest.mark.parametrize(
    ("before", "secret", "after"),
    [
        ("login(", "hf_" + "aB3" * 11, ")"),
        ("id ", "AKIA" + "A1" * 8, ""),
        ("pip install git+https://me:", "hunter2", "@example.org/x"),
        ("Authorization: Bearer ", "abc.def-123456789", ""),
        ('{"wandb_api_key": "', "0123456789abcdef", '"}'),
        ("export AWS_SECRET_ACCESS_KEY=", "abc/def+123ghi", "\n"),
        ('API_KEY: str  = "', "a1b2c3d4e5f6", '"'),
        ('setdefault("WANDB_API_KEY", "', "a1b2c3d4e5f6", '")'),
        ('PASSWORD = "', "correcthorse", '"'),
        ("password = '", "ab$c\\'d\"9 8", "'"),
        ("export DB_PASSWORD=", "correcthorse", "; x"),
        ("GET https://example.org/v1?page=2&code=", "a1b2c3d4e5", " 200"),
        ("client(", "sk-" + "aB3xY" * 6, ")"),
        ("", "-----BEGIN " + "RSA PRIVATE KEY-----\nabc\n-----END RSA PRIVATE KEY-----", ""),
    ],
    ids=[
        "hub",
        "aws",
        "url",
        "bearer",
        "json",
        "shell",
        "typed",
        "default",
        "words",
        "escaped",
        "plain",
        "query",
        "prefix",
        "pem",
    ],
)
def test_a_secret_is_known_by_its_form_or_name_and_can_be_put_back(before, secret, after):
    redactor = Redactor()
    redacted = redactor.redact(before + secret + after)
    assert secret not in redacted
    assert (redactor.redact(redacted), redactor.restore(redacted)) == (redacted, before + secret + after)


@pytest.mark.parametrize(
    "text",
    [
        "python train.py --max-tokens 12345678 --tokenizer gpt2-medium --pad-token endoftext1",
        "key = jax.random.key(0); token = tokenizer2(text); dropout_key = subkey12",
        "args.hf_tokenizer_name_or_path hf_trainer_baseline_fp32_on_two_devices.py sk-learn-random-forest-cv",
        'Bearer authentication; METRIC_KEY = "val_top1"; token = "something"; ("password", "username")',
        "TOKENIZERS_PARALLELISM=false HF_TOKEN=$HF_TOKEN python x.py",
        "https://example.org:8080/a@b tokens_per_s=123456789 sk-learn",
        'login(token=os.environ["HF_TOKEN"], password=args.password1)',
        'password = input("Password: ") or ask("Type it again"); load(name,token=hf_token,max_length=128)',
        'get(f"https://example.org/find?q={query}&page=2"); "https://example.org/guide#part-2-of-the-guide"',
        'export HF_TOKEN="${HF_TOKEN}" API_KEY=$(cat key); forward_pass=12345678 time_to_first_token=0.12345678',
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert Redactor().redact(text) == text


def test_a_pods_references_to_secrets_are_kept_and_its_typed_secrets_are_not():
    reference = {"name": "HF_TOKEN", "valueFrom": {"secretKeyRef": {"name": "hf-secret", "key": "HF_TOKEN"}}}
    plain = {"name": "NCCL_DEBUG", "value": "INFO"}

    def pod(password):
        env = [reference, plain, {"name": "DB_PASSWORD", "value": password}]
        container = {"env": env, "envFrom": [{"secretRef": {"name": "team-keys"}}]}
        return {"container": container, "spec": {"volumes": [{"secret": {"secretName": "team-certificates"}}]}}

    assert Redactor().redact_field("pod", pod("typed in the study")) == pod("<secret:DB_PASSWORD>")


def test_a_script_whose_password_is_a_common_word_is_still_reproduced(cli):
    Path("job.sh").write_text("echo postgresql://postgres:postgres@localhost/db > seen\n")
    cli("run", "--cmd", "sh job.sh", "--rounds", 1, "--out", "run")
    assert ":postgres@" not in Path("run/files/job.sh").read_text()
    cli("reproduce", "run", env=os.environ | {"SECRET": "postgres"})


@pytest.mark.parametrize(
    ("command", "stored"),
    [
        ("PGPASSWORD='ab$cd9876543' true", "PGPASSWORD='<secret:PGPASSWORD>' true"),
        ("x --password 'Tr0ub4dor&3xyzTAIL' -v", "x --password '<secret:PASSWORD>' -v"),
        ("x --password=a\\ b\\&c;y", "x --password=<secret:PASSWORD_AS_TYPED>;y"),
        ("x --password 'it'\\''s' 'y'", "x --password <secret:PASSWORD_AS_TYPED> 'y'"),
        ('x --password "ab$cd"', 'x --password "<secret:PASSWORD>"'),
        ("sh -c \"x --api-key 'a b' && y\"", "sh -c \"x --api-key '<secret:API_KEY>' && y\""),
        ("x $(y --token abc) db.password=p", "x $(y --token <secret:TOKEN>) db.password=<secret:DB_PASSWORD>"),
        ("curl -u me:pw 'h:80/x?v=2.10&sig=ab'", "curl -u me:<secret:PASSWORD> 'h:80/x?v=2.10&sig=<secret:URL_SIG>'"),
        ("x # --token abc", "x # --token <secret:TOKEN>"),
        ('HF_TOKEN="$HF_TOKEN" x --token $(cat t) --password "${P}" --credentials $HOME/c --no-password a', None),
        ("docker run -p 80:80 x; python -c 'f(token=os.environ[name], n=1)'; x --use-auth-token --fast", None),
    ],
)
def test_a_command_is_read_as_the_shell_reads_it(command, stored):
    redactor = Redactor()
    assert redactor.redact_command(command) == (stored or command)
    assert redactor.redact_command(stored or command) == (stored or command)
    assert redactor.restore(stored or command) == command


@pytest.mark.parametrize(
    ("endpoints", "variables"),
    [
        ([{"url": "https://api.openai.com/v1"}], ["EVENBENCH_API_KEY", "OPENAI_API_KEY"]),
        ([{"url": "http://api.openai.com/v1"}], ["EVENBENCH_API_KEY"]),
        ([{"url": "https://api.openai.com.example.org"}], ["EVENBENCH_API_KEY"]),
        ([{"url": "https://example.org", "api_key_env": "OPENAI_API_KEY"}], ["OPENAI_API_KEY"]),
        ([{"url": "https://api.openai.com"}, {"url": "https://example.org"}], ["OPENAI_API_KEY"]),
        ([{"url": "https://example.org"}, {"url": "https://example.com"}], []),
        ([{"url": "https://example.org"}, {"url": "https://example.com", "api_key_env": "K"}], ["EVENBENCH_API_KEY"]),
    ],
)
def test_a_key_is_meant_for_one_host(endpoints, variables):
    """Only planned: nothing is sent."""
    plan = make_plan(document_for(Request({"workloads": [{"name": "llm-serve"}], "contenders": endpoints})))
    assert key_variables(plan.contenders[0], plan) == variables


def test_a_providers_key_goes_to_another_server_only_by_name(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-key-123")
    url = server(key="made-up-key-123").url
    assert "Put its key in EVENBENCH_API_KEY" in evenbench.load(url, "mock").results[0]["reason"]
    assert evenbench.load(url, "mock", api_key_env="OPENAI_API_KEY", requests=1, output_tokens=2).ok


def test_a_short_secret_is_taken_out_of_a_copy_of_the_study():
    redactor = Redactor()
    redactor.redact_command("DB_PASSWORD=tiger curl localhost/x?k=open")
    copy = redactor.redact("{DB_PASSWORD: tiger, animal: tiger}\nurl: localhost/x?k=open # open")
    assert copy == "{DB_PASSWORD: <secret:DB_PASSWORD>, animal: tiger}\nurl: localhost/x?k=<secret:URL_K> # open"
