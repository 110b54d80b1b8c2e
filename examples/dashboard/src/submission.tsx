// Makes one job of a submission, however often its reply is lost, and says only what is known of it.
import { CombinedGraphQLErrors, type ErrorLike } from "@apollo/client";
import { useState } from "react";
import { go } from "./address";
import { Banner } from "./Banner";
import { client } from "./client";
import { explain } from "./format";
import { SubmissionDocument, type SubmittedFragment } from "./generated/operations";
import { useStored } from "./stored";

type Reply = { data?: { answer: SubmittedFragment | null }; error?: ErrorLike };
type Trouble = { message: string; field?: string | null };

// `crypto.randomUUID` is absent on a page that came by plain HTTP from another machine.
const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/** These refuse a whole request before any of it runs. After another error there may be a job. */
const REFUSALS = ["UNAUTHENTICATED", "FORBIDDEN", "BAD_INPUT", "LIMIT_EXCEEDED"];
const isRefusal = (error?: ErrorLike) =>
  CombinedGraphQLErrors.is(error) && !error.data && REFUSALS.includes(String(error.errors[0]?.extensions?.code));

export function useSubmission(name: string) {
  // The try whose outcome is not known: its idempotency key, and what it asked for.
  const [doubt, setDoubt] = useStored<{ key: string; asked: string } | null>(`doubt ${name}`, null);
  const [trouble, setTrouble] = useState<Trouble | null>(null);
  const [isSending, setSending] = useState(false);

  /** Opens the job's page and returns true, if there is a job. `asked` tells one request's content from another's. */
  async function send(asked: string, mutate: (key: string) => Promise<Reply>) {
    if (isSending) return false;
    const { key } = doubt ?? { key: newKey() };
    setDoubt(doubt ?? { key, asked });
    setTrouble(null);
    setSending(true);

    // An edited form must not be judged until the earlier try is: that may have made a job.
    const isEdited = !!doubt && doubt.asked !== asked;
    let reply: Reply | undefined;
    if (isEdited) {
      const variables = { key };
      reply = await client.query({ query: SubmissionDocument, variables, fetchPolicy: "no-cache", errorPolicy: "all" });
    }
    const isEarlier = !!reply && (!!reply.error || (reply.data?.answer?.status ?? "NOT_SUBMITTED") !== "NOT_SUBMITTED");
    if (!isEarlier) {
      setDoubt({ key, asked });
      reply = await mutate(key);
    }
    setSending(false);

    const answer = reply!.data?.answer;
    // The key's CONFLICT brings the job of an earlier try that arrived late.
    if (answer?.status === "ACCEPTED" || answer?.job) {
      const id = answer.job?.id;
      const notice =
        isEarlier || answer.status !== "ACCEPTED"
          ? `Your earlier try had made ${id ?? "a job"}. Your later changes were not sent, and are still in the form.`
          : [`Submitted ${id ?? "a job"}.`, ...answer.messages, ...answer.warnings.map(explain)].join(" ");
      setDoubt(null);
      go({ job: id }, notice);
      return true;
    }
    // A refusal of this try says nothing of an earlier one, unless that is known to have made no job.
    const isRefused = answer
      ? answer.status === "NOT_SUBMITTED" && answer.problem?.code !== "CONFLICT"
      : isRefusal(reply!.error);
    const isEarlierVoid = !doubt || (isEdited && !isEarlier) || answer?.problem?.code === "REJECTED";
    if (isRefused && isEarlierVoid) setDoubt(null);
    setTrouble({ message: explain(answer?.problem ?? reply!.error!), field: answer?.problem?.field });
    return false;
  }

  const banner =
    doubt && !isSending ? (
      <Banner title="There may be a job. It is safe to send it again.">
        {trouble?.message}{" "}
        <button type="button" onClick={() => (setDoubt(null), setTrouble(null))}>
          I have checked: start afresh
        </button>
      </Banner>
    ) : (
      trouble && <Banner title="Not submitted.">{trouble.message}</Banner>
    );
  return { send, isSending, banner, faultyField: trouble?.field };
}
