import io
import json
import shutil
import subprocess
import sys
import threading
import zipfile

import pytest
from helpers import TINY, launch, read_json, snapshot, succeed
from stand_in import KEY, StandIn

FILES = ("train.csv", "test.csv", "sample_submission.csv")


@pytest.fixture
def kaggle(data):
    server, archive = StandIn(), io.BytesIO()
    with zipfile.ZipFile(archive, "w") as files:
        for name in FILES:
            files.write(data / name, name)
        files.writestr("../escape.csv", "")
    server.replies["files.zip"] = (200, archive.getvalue())
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.closing.set()
    server.shutdown()
    server.server_close()
    assert server.bodies("CONNECT") == []


@pytest.fixture
def ask(kaggle, root, tmp_path_factory):
    def run(status, *arguments, without=(), **variables):
        environment = kaggle.make_environment(tmp_path_factory.mktemp("home")) | variables
        process = launch(*arguments, env={name: value for name, value in environment.items() if name not in without})
        output = process.communicate(timeout=120)[0]
        assert process.returncode == status, output
        assert not any(secret in output for secret in (KEY, "Authorization", "Traceback")), output
        assert not any(KEY.encode() in content for content in snapshot(root, "*").values())
        return output

    return run


def refusal(code, message):
    return code, {"error": {"code": code, "message": message}}


def test_the_whole_trip(ask, kaggle, data, root):
    assert "public 0.1234, private 0.1250" in ask(0, "--download", "--submit", "--name", "trip", *TINY)
    assert snapshot(root / "input") == {name: (data / name).read_bytes() for name in FILES}
    (upload,) = kaggle.bodies("upload")
    assert (
        zipfile.ZipFile(io.BytesIO(upload)).read("submission.csv")
        == (root / "outputs/trip/submission.csv").read_bytes()
    )
    (entry,) = read_json("outputs/trip/submissions.json")
    assert (entry["public_score"], entry["cv_mae"]) == ("0.1234", read_json("outputs/trip/metrics.json")["cv"]["mae"])
    assert "0.1234 / 0.1250" in succeed("runs")
    assert "already has the data" in ask(0, "download")


@pytest.mark.parametrize(
    ("call", "reply", "parts"),
    [
        ("DownloadDataFiles", refusal(403, "You must accept the rules"), ["You must accept the rules", "/rules"]),
        ("DownloadDataFiles", refusal(401, f"Bad key {KEY}"), ["Bad key [hidden]", "stale"]),
        ("DownloadDataFiles", "hang", ["silent for 1 s"]),
        ("files.zip", (200, b"<html>"), ["corrupt"]),
        ("files.zip", "flip", ["corrupt", "CRC"]),
        ("files.zip", "locked", ["corrupt", "encrypted"]),
        ("files.zip", (503, b""), ["503", "Repeat"]),
    ],
)
def test_a_failed_download_says_why_and_leaves_nothing(ask, kaggle, root, call, reply, parts):
    if reply == "flip":
        reply = (200, kaggle.replies[call][1].replace(b"breath_id", b"breath_ID", 1))
    elif reply == "locked":
        content = bytearray(kaggle.replies[call][1])
        content[content.index(b"PK\x01\x02") + 8] |= 1  # the first entry's flag for a password
        reply = (200, bytes(content))
    kaggle.replies[call] = reply
    output = ask(1, "download", "--timeout", 1)
    assert all(part in output for part in parts), output
    assert [path.name for path in (root / "input").iterdir()] == [".lock"]


def test_a_download_that_breaks_off_is_tried_again(ask, kaggle, data, root):
    kaggle.replies["files.zip"] = ["cut", kaggle.replies["files.zip"]]
    ask(0, "download")
    assert (root / "input/train.csv").read_bytes() == (data / "train.csv").read_bytes()


def test_download_never_replaces_a_file(ask, root):
    (root / "input").mkdir()
    (root / "input/train.csv").write_text("mine")
    assert "differs" in ask(1, "download")
    assert snapshot(root / "input") == {"train.csv": b"mine"}


def test_missing_credentials_are_explained(ask, kaggle):
    for stage in ("download", "submit"):
        assert "KAGGLE_API_TOKEN" in ask(1, stage, without=("KAGGLE_USERNAME", "KAGGLE_KEY"))
    assert kaggle.calls == []


@pytest.mark.parametrize(
    ("call", "reply", "part"),
    [
        ("GetSubmissionLimits", (200, {"numAllowedNow": 0, "numToday": 5}), "quota"),
        ("upload", (500, b""), "upload failed"),
        ("upload", "hang", "upload failed"),
        ("CreateSubmission", refusal(400, "Submissions are disabled"), "Submissions are disabled"),
    ],
)
def test_a_refused_submission_says_why_and_is_not_recorded(ask, kaggle, root, call, reply, part):
    kaggle.replies[call] = reply
    assert part in ask(1, "submit", "--timeout", 1)
    assert len(kaggle.bodies(call)) == 1
    assert not any(map(read_json, root.glob("outputs/base/submissions.json")))


def test_the_quota_never_blocks_a_first_submission(ask, kaggle):
    kaggle.replies["GetSubmissionLimits"] = (200, {})
    assert "0.1234" in ask(0, "submit")


def test_a_token_too_long_for_the_client_is_not_shown(ask):
    assert "access_token" in ask(1, "download", KAGGLE_API_TOKEN=KEY * 12)


def test_a_scoring_error_is_kaggles_own(ask, kaggle):
    kaggle.replies["GetSubmission"] = [(429, b""), (200, {"status": "ERROR", "errorDescription": "Expected 4 rows"})]
    assert "Expected 4 rows" in ask(1, "submit")
    assert read_json("outputs/base/submissions.json")[0]["state"] == "error"


def test_the_same_bytes_are_not_sent_twice_by_accident(ask, kaggle):
    assert "Nothing was sent" in ask(0, "submit", "--dry-run")
    assert kaggle.calls == []
    shutil.copytree("outputs/base", "outputs/twin")
    assert "not scored yet" in ask(0, "submit", "--name", "base", "--wait-minutes", 0)
    assert "0.1234" in ask(0, "submit", "--name", "twin")
    assert len(kaggle.bodies("CreateSubmission")) == 1
    ask(0, "submit", "--name", "base", "--again")
    assert len(kaggle.bodies("CreateSubmission")) == 2


def test_a_submission_whose_answer_was_lost_is_found_again(ask, kaggle):
    kaggle.replies["CreateSubmission"] = "hang"
    assert "silent" in ask(1, "submit", "--timeout", 1)
    description = json.loads(kaggle.bodies("CreateSubmission")[0])["submissionDescription"]
    kaggle.replies["ListSubmissions"] = (200, {"submissions": [{"ref": 7, "description": description}]})
    assert "0.1234" in ask(0, "submit")
    assert len(kaggle.bodies("CreateSubmission")) == 1


def test_an_edited_submission_is_refused(ask, kaggle, root):
    with (root / "outputs/base/submission.csv").open("a") as file:
        file.write("9999,1\n")
    assert "not what the ensemble wrote" in ask(1, "submit")
    assert kaggle.calls == []


def test_the_official_command_takes_the_file_as_it_is(kaggle, root):
    file, environment = root / "outputs/base/submission.csv", kaggle.make_environment(root)
    command = ["competitions", "submit", "-c", "ventilator-pressure-prediction", "-f", file, "-m", "hello"]
    subprocess.run([sys.executable, "-m", "kaggle", *command], env=environment, check=True, capture_output=True)
    assert kaggle.bodies("upload") == [file.read_bytes()]
