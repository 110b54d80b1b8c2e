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

// `crypto.randomUUID` is absent on a page that came by plain HTTP from another machine.
const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/** These refuse a whole request before any of it runs. After another error there may be a job. */
const REFUSALS = ["UNAUTHENTICATED", "FORBIDDEN", "BAD_INPUT", "LIMIT_EXCEEDED"];

function madeNoJob({ data, error }: Reply) {
  // A CONFLICT means that an earlier try with this key has arrived after all.
  if (data?.answer) return data.answer.status === "NOT_SUBMITTED" && data.answer.problem?.code !== "CONFLICT";
  return !data && CombinedGraphQLErrors.is(error) && REFUSALS.includes(String(error.errors[0]?.extensions?.code));
}

/** What became of the try with this key. Null if it made no job, or never arrived. */
async function earlierTry(key: string): Promise<Reply | null> {
  const reply = await client.query({
    query: SubmissionDocument,
    variables: { key },
    fetchPolicy: "no-cache",
    errorPolicy: "all",
  });
  const answer = reply.data?.answer;
  return reply.error || (answer && answer.status !== "NOT_SUBMITTED") ? reply : null;
}

export function useSubmission(name: string) {
  // The idempotency key of a try whose outcome is not known. It outlasts a reload.
  const [openKey, setOpenKey] = useStored<string | null>(`key of ${name}`, null);
  const [problem, setProblem] = useState<{ message: string; field?: string | null } | null>(null);
  const [isSending, setSending] = useState(false);

  /** Opens the job's page and returns true, if there is a job. */
  async function send(mutate: (key: string) => Promise<Reply>) {
    if (isSending) return false;
    const key = openKey ?? newKey();
    setOpenKey(key);
    setProblem(null);
    setSending(true);
    // Ask first: the gateway would refuse a form with a mistake in it, and not mention the earlier try's job.
    const earlier = openKey ? await earlierTry(key) : null;
    const reply = earlier ?? (await mutate(key));
    setSending(false);

    const answer = reply.data?.answer;
    if (answer?.status === "ACCEPTED" || answer?.job) {
      const job = answer.job?.id ?? "a job";
      const notice =
        earlier || answer.status !== "ACCEPTED"
          ? `Your earlier try had made ${job}. Nothing more was submitted.`
          : `Submitted ${job}.`;
      setOpenKey(null);
      go({ job: answer.job?.id }, [notice, ...answer.messages, ...answer.warnings.map(explain)].join(" "));
      return true;
    }
    if (!earlier && madeNoJob(reply)) setOpenKey(null);
    setProblem(answer?.problem ?? reply.error!);
    return false;
  }

  function startAfresh() {
    setOpenKey(null);
    setProblem(null);
  }

  const banner =
    openKey && !isSending ? (
      <Banner title="There may be a job. It is safe to send it again.">
        {problem && explain(problem)}{" "}
        <button type="button" onClick={startAfresh}>
          I have checked: start afresh
        </button>
      </Banner>
    ) : (
      problem && <Banner title="Not submitted.">{explain(problem)}</Banner>
    );
  return { send, isSending, banner, faultyField: problem?.field };
}
