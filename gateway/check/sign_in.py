"""The steps that try each sign-in provider: its user map, its keys and its introspection."""

import secrets

from gateway.auth.authenticator import Issuer
from gateway.auth.provider import Unanswered
from gateway.check.report import Finding, Report, Verdict
from gateway.common.errors import StartupError
from gateway.common.wording import counted
from gateway.settings.auth import AuthSettings


async def check_sign_in(report: Report, settings: AuthSettings | None) -> None:
    for table, each in (settings.providers if settings else {}).items():
        report.heading(f"Sign-in [{table}]")
        try:
            issuer = Issuer(table, each)
        except StartupError as error:
            report.add(Finding("files", Verdict.FAILED, str(error)))
            continue
        if (user_map := issuer.rules.user_map) is not None:
            with report.step("user map", "counting the users") as step:
                users = counted(len(set(user_map.values())), "user")
                step.text = f"{users}, by {counted(len(user_map), 'value')} of the claim {each.user_claim}"
                if not user_map and not each.user_pattern:
                    step.warn(f"{each.user_map} names nobody, so nobody can sign in. Add a line for each user.")
        if each.algorithms:
            await _check_keys(report, issuer)
        if issuer.introspector:
            with report.step("opaque", "asking about a made-up token") as step:
                try:
                    if (await issuer.introspector.ask(secrets.token_hex()))["active"]:
                        step.fail("The provider calls a made-up token active. Check url.")
                    else:
                        step.text = "the provider answers, and calls a made-up token inactive"
                except Unanswered as error:
                    step.fail(f"The provider could not be asked: {error}. Check url, client_id and the secret.")


async def _check_keys(report: Report, issuer: Issuer) -> None:
    url = issuer.settings.issuer
    with report.step("keys", f"reading the keys of {url}") as step:
        try:
            await issuer.provider.read_keys()
        except Unanswered as error:
            step.fail(f"The keys of {url} could not be read: {error}. Check issuer and ca_file.")
            return
        if algorithms := sorted({key.algorithm for key in issuer.provider.keys}):
            step.text = f"{url} has keys for {', '.join(algorithms)}"
        else:
            step.fail(f"{url} has no key for {', '.join(issuer.settings.algorithms)}. Add its own to algorithms.")
