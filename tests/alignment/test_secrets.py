"""Secrets stay out of the profile and of all that it shows. Every secret here is made up."""

import contextlib
import json
import random
import shutil
import sqlite3
import string
import time

import pytest
from alignment_helpers import GOOD, SAMPLE, do

from openclaw_jax import InputError
from openclaw_jax.alignment import AlignmentEngine, hook
from openclaw_jax.alignment.redaction import redacted
from openclaw_jax.cli.main import main

# In these, § stands for the secret, which may be any word.
ANY_WORD = """\
set DB_PASSWORD=§ in the deploy script
export PGPASSWORD='§' && psql
GITHUB_TOKEN=§ gh pr list
STRIPE_KEY=§
SECRET_KEY_BASE=§
$env:API_KEY = "§"
password = §
password: §
user: admin, password: §, port: 22
{"user": "app", "clientSecret": "§"}
config["api_key"] = '§'
db_password: str = "§"
spring.datasource.password=§
Server=db;User Id=sa;Password=§;Encrypt=true
https://example.com/v1?user=a&access_token=§&page=2
my password is §
My password is §, please log in
the password for the staging database is § and the user is app
the wifi passphrase is "§"
change the root password to §
our API key is §.
my token is §
postgres://app:§@db.example.com:5432/shop
redis://:§@localhost
https://me@example.com:§@example.com/repo.git
app:§@tcp(db:3306)/shop
curl -H "Authorization: Bearer §" https://example.com
Authorization: Basic §
curl -H 'X-Api-Key: §' localhost
Cookie: §
curl -u admin:§ https://example.com
mysql -u root -p§ shop
psql --password § --host db
deploy --token=§
deploy --api-key §
sshpass -p § ssh build
docker login -u app -p § example.com
redis-cli -h db -a § ping
echo § | sudo -S make install
CREATE USER app IDENTIFIED BY '§';
ALTER ROLE app WITH PASSWORD '§';
<password>§</password>
数据库密码是§，帮我连一下
密码：§
把密码改成 § 再试
我的API密钥为§
openssl enc -aes-256-cbc -k §
**Password:** §
passwordProd=§
token=§
my github token is §
log in with user bob and password § please
API_KEY_SENDGRID=§
PASSWORD_ADMIN=§
DB_PASSWORD ?= §
Kennwort: §
keytool -storepass §
ConvertTo-SecureString "§" -AsPlainText
my password\u00a0is\u00a0§
Mein Passwort ist §""".splitlines()
# In these, it must look like a password.
MADE_UP = """\
log in with password § please
use § as the admin password
§ is my password
the token is §
key: §
here is the key for staging: §
login admin / §
log in as root with §
the credentials are admin / §
Bearer §
Authorization: §
| password | § |
root:§@db.example.com
aws configure set aws_secret_access_key §
I forgot to send the password, it's §
define('DB_PASSWORD', '§');
requests.get(url, auth=("bob", "§"))
<add key="DbPassword" value="§"/>
gh secret set DB_PASSWORD --body §
the password has been changed to §
I changed the password, the new one is §
here is the token you need: §
use bob@example.com / § to log in
账号admin密码§
token是§
密码我改成了 §
用§作为数据库密码""".splitlines()
ORDINARY = """\
add a retry to the client
protect the zip file with password encryption
use the password field of the form
passwords are stored as hashes
PasswordValidator is slow
passwordInput = document.body
fix the password reset form
the password is wrong after a reset
the password is too short, so show an error
make sure the password is hashed with argon2id
my password is not accepted
the API key is missing from the request
password: it should be hidden while typing
Reset password: users cannot open the link
add a --password flag to the command
the secret is stored in the vault
the token is expired after 3600s
rotate the token every 24h
the next token is whitespace
set max_tokens=4096 and temperature=0.2
set PASSWORD_MIN_LENGTH=12
TOKEN_URL=https://example.com/oauth2/token
DB_PASSWORD=$DB_PASSWORD docker compose up
password = os.environ["DB_PASSWORD"]
api_key = load_key()
def login(user: str, password: str) -> bool
sorted(items, key=len)
PRIMARY_KEY=id
the primary key is user_id
use sha256 as the key
switch the token to RS256
the key is ed25519
fix login in auth_v2.py
fix the login bug PROJ-1234
revert commit 3f2a9c1d4e5b6a7988776655443322110ffeeddc
look at 3f2a9c1d4e5b6a7988776655443322110ffeeddc
order 550e8400-e29b-41d4-a716-446655440000 fails
pin node:20@sha256:9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08
pin numpy==2.1.0
rename getUserByIdAndOrgIdOrNullV2 to findUser
open src/components/Auth2FA/PasswordInputV2.test.tsx
see https://example.com/docs/v2/getting-started-with-oauth2
serve on http://localhost:8080
fetch http://localhost:3000/users/@me
clone git@example.com:shop/web.git
mkdir -p build && docker run -p 8080:80 web
mysql -u root -p shop
make the tests pass on python3.12
all tests pass: 12345 of them
add Bearer token authentication
send an Authorization: Bearer header
the monkey is b4n4n4s
install sk-learn and set npm_config_cache
set eos_token="</s>" and max_token=512
use key=jax.random.PRNGKey(0) for tests
the primary key is user_id2
make the tests pass: test_login2 fails
pass n_jobs=4 to the search
fetch http://[::1]:8080/users/@me
the key is Ctrl+Shift+P
set the session token to expire after an hour
the password is bcrypt hashed
required = ["password", "email"]
passwordFile=secrets1
修复密码重置页面
密码是错的时候显示提示
密码用bcrypt加密
检查密码是否为空
把token保存到localStorage""".splitlines()
KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\nb3BlbnNzaC1r\nmadeup\n-----END OPENSSH PRIVATE KEY-----"


def drawn(generator, length, letters=string.ascii_letters + string.digits):
    return "".join(generator.choices(letters, k=length))


def test_exactly_the_secret_is_taken_out():
    generator, wrong = random.Random(0), []
    passwords = ["made-up-hunter2", "Tr0ub4dor&3", "s3cr3t!", "Winter2031"]
    passwords += [f"{drawn(generator, 9)}7q" for _ in range(8)]
    for texts, secrets in (
        (ANY_WORD, ["swordfish", "P@ss#word", *passwords]),
        (MADE_UP, passwords),
    ):
        for text in texts:
            for secret in secrets:
                value = f"id={secret}" if text.startswith("Cookie") else secret
                found = redacted(text.replace("§", value))
                if not found == redacted(found) == text.replace("§", "[secret]"):
                    wrong.append((secret, found))
            long = f"id={drawn(generator, 20)}7q{drawn(generator, 20)}"
            assert long[-9:] not in redacted(text.replace("§", long[3 * ("Cookie" not in text) :]))
    assert wrong == []


def test_ordinary_requests_stay_as_they_are():
    assert [redacted(text) for text in ORDINARY if redacted(text) != text] == []


def test_tokens_are_known_without_a_name():
    generator, hexadecimal = random.Random(0), "0123456789abcdef"
    for _ in range(50):
        tokens = [start + drawn(generator, 36) for start in ("ghp_", "sk-", "hf_", "AIza", "xoxb-")]
        tokens += [
            "AKIA" + drawn(generator, 16, string.ascii_uppercase + "234567"),
            f"eyJ{drawn(generator, 20)}.eyJ{drawn(generator, 40)}.{drawn(generator, 43)}",
            f"SG.{drawn(generator, 22)}.{drawn(generator, 43)}",
            f"123456789:{drawn(generator, 35)}",
            drawn(generator, 32, hexadecimal),
            drawn(generator, 32, hexadecimal) + "-us12",
            "SK" + drawn(generator, 32, hexadecimal),
            drawn(generator, 48),
        ]
        assert {redacted(f"try {token} now") for token in tokens} == {"try [secret] now"}


@pytest.mark.parametrize(
    ("text", "left"),
    [
        (f"deploy with\n{KEY}\nto staging", "deploy with\n[secret]\nto staging"),
        (f"use {KEY[:45]}", "use [secret]"),
        ("use postgres://app:hunt", "use postgres://app:[secret]"),
        ('password="two wor', 'password="[secret]'),
        ("use ghp_Ab3d", "use [secret]"),
        ("my password is correct horse battery staple, ok?", "my password is [secret], ok?"),
        ("seed phrase: apple river stone lamp", "seed phrase: [secret]"),
        ("the PIN is 482913", "the PIN is [secret]"),
        ("密码是芝麻开门", "密码是[secret]"),
    ],
)
def test_phrases_keys_and_secrets_that_were_cut_short(text, left):
    assert redacted(text) == left


def test_no_text_takes_long(engine):
    began = time.process_time()
    for piece in ("a", "a/", "a.", "password ", "password=", "key is ", "://a:", '"\\', "-", "a:"):
        with pytest.warns(UserWarning, match="first 200"):
            engine.on_task_start({"note": "long " * 50 + piece * 50_000})
    assert time.process_time() - began < 5


def everything_in(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file()).lower()


def test_no_way_in_stores_a_secret(engine, tmp_path):
    def send(event, **message):
        return hook.Hook(tmp_path, "default").answer(
            message | {"event": event, "conversation": "c"}, 0
        )

    text, url = "PASSWORD=hunter2", "https://me:hunter2@example.com/shop"
    context = {"note": text, "project": url, "tech_stack": [text]}
    name = do(engine, GOOD | {"note": f"and {text}", "workflow": text}, context)["decision_id"]
    engine.record_feedback(name, correction=text, words=f"no, {text}")
    habit = engine.remember(f"use {text}", project=url)
    engine.change_preference(habit["id"], text=f"always {text}")
    send("turn_start", request="x" * 65 + f" {url}")  # the note's end falls inside the secret
    send("turn_end", calls=[{"tool": "exec", "command": text, "ran": True, "session": "s"}])
    send("alignment_feedback", fields={"words": text})
    send("alignment_remember", fields={"text": text})
    config = tmp_path.parent / f"{tmp_path.name}.json"
    config.write_text(json.dumps({"learned_preferences": {"api_key": "hunter2", "remote": url}}))
    engine.import_reference(config=config)
    with pytest.raises(InputError) as refusal:
        engine.on_task_start({"task_type": text})
    assert "hunter2" not in str(refusal.value)
    engine.export_reference(tmp_path / "export")
    assert b"hunt" not in everything_in(tmp_path)
    engine.reset()
    assert b"hunt" not in everything_in(tmp_path)
    assert b"password=[secret]" in everything_in(tmp_path)


def test_a_released_profile_loses_its_secrets_and_nothing_else(tmp_path, capsys):
    shutil.copytree(SAMPLE.with_name("alignment-v2"), tmp_path, dirs_exist_ok=True)
    path, words = tmp_path / "default/alignment.sqlite3", json.dumps(["密码是hunter2", "too slow"])
    turn = '"turn": {"note": "my password is hunter2"}, "turns"'
    with contextlib.closing(sqlite3.connect(path)) as store, store:
        store.execute("UPDATE decisions SET note = note || ' DB_PASS=hunter2', words = ?", (words,))
        store.execute("UPDATE standing_preferences SET text = 'mysql -phunter2', project = NULL")
        store.execute("UPDATE conversations SET state = replace(state, '\"turns\"', ?)", (turn,))
    restored = path.read_bytes()
    for _ in range(2):  # the second time, as a backup that was copied back
        for command in ("tasks", "preferences", "status", "reset"):
            assert main(["align", command, "--home", str(tmp_path)]) == 0
            assert b"hunter2" not in everything_in(tmp_path)
        tasks, habits, status, _ = map(json.loads, capsys.readouterr().out.splitlines())
        assert [task["note"] for task in tasks["tasks"]] == [
            f"{note} DB_PASS=[secret]" for note in ("Add a cart", "the parser", "the lexer")
        ]
        assert tasks["tasks"][0]["words"] == ["密码是[secret]", "too slow"]
        assert habits["standing_preferences"][0]["text"] == "mysql -p[secret]"
        assert (status["episodes"], status["open_decisions"]) == (2, 1)
        shutil.rmtree(path.parent)
        path.parent.mkdir()
        path.write_bytes(restored)


def test_a_secret_that_got_into_the_store_is_neither_shown_nor_found(tmp_path):
    with AlignmentEngine(tmp_path) as engine:
        do(engine, GOOD)
        engine.remember("x")
        path = tmp_path / "default/alignment.sqlite3"
        with contextlib.closing(sqlite3.connect(path)) as store, store:
            store.execute("UPDATE decisions SET note = 'pwd=hunter2', words = '[\"pwd=hunter2\"]'")
            store.execute("UPDATE standing_preferences SET text = 'pwd=hunter2'")
        assert "hunter2" not in json.dumps([engine.find_tasks(), engine.on_task_start()])
        assert (len(engine.find_tasks("pwd")), engine.find_tasks("hunter")) == (1, [])
