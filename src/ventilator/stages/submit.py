"""`ventilator submit`."""

from ventilator.competition.submit import check_submission, find_earlier, send, trace_lost, wait_for_score
from ventilator.errors import UserError
from ventilator.files import lock_folder
from ventilator.runs.workspace import Workspace
from ventilator.stages.console import format_score, say
from ventilator.stages.options import Submit
from ventilator.stages.scores import say_notes


def main(options: Submit) -> None:
    workspace = Workspace(options.root)
    run = workspace.open_run(options.name)
    data = workspace.open_data_of(run, options.input)
    with lock_folder(run.folder):  # no ensemble may rewrite the file, and no twin may send it too
        entry = check_submission(run, data)
        say_notes(run)
        message = options.message or f"{run.name}: CV {format_score(entry.cv_mae)}"
        earlier = None if options.again else find_earlier(run, entry.digest)
        if options.dry_run:
            verdict = f"the same bytes were tried on {earlier.date[:10]}" if earlier else f"it would go as {message!r}"
            say(f"Dry run: {run.submission_path} passes every check; {verdict}. Nothing was sent.")
            return
        if earlier and not earlier.ref:
            earlier = trace_lost(earlier, options.timeout)
        if earlier:
            say(f"The same bytes were already sent on {earlier.date[:10]}, so they are not sent again without --again.")
        entry = earlier or send(run, entry, message, options.timeout)
        say(f"Submission {entry.ref} is with Kaggle.")
    entry = wait_for_score(run, entry, 60 * options.wait_minutes, options.timeout)
    if entry.state == "error":
        raise UserError(f'Kaggle could not score it: "{entry.error}". Check that the input is the competition\'s own.')
    if entry.state == "pending":
        say("It is not scored yet. Repeat the command, without --again, to fetch the score.")
    else:
        scores = f"public {entry.public_score or '-'}, private {entry.private_score or '-'}"
        say(f"Leaderboard: {scores}; CV {format_score(entry.cv_mae)}")
