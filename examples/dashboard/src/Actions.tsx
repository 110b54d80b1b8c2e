import { useMutation } from "@apollo/client/react";
import { refreshLists } from "./client";
import { explain, words } from "./format";
import { CancelDocument, HoldDocument, type JobRowFragment, ReleaseDocument } from "./generated/operations";

const MUTATIONS = { HOLD: HoldDocument, RELEASE: ReleaseDocument, CANCEL: CancelDocument };
type Action = keyof typeof MUTATIONS;

export function Actions({ job }: { job: JobRowFragment }) {
  const allowed = (Object.keys(MUTATIONS) as Action[]).filter((action) => job.allowedActions.includes(action));
  return allowed.map((action) => <ActionButton key={action} action={action} id={job.id} />);
}

function ActionButton({ action, id }: { action: Action; id: string }) {
  // The reply holds the job as it now stands, which redraws its row. The lists' counts must be asked for again.
  const [act, { data, error, loading }] = useMutation(MUTATIONS[action], {
    variables: { id },
    errorPolicy: "all",
    onCompleted: refreshLists,
  });
  const isWanted = () => !loading && (action !== "CANCEL" || confirm(`Cancel ${id}? That cannot be undone.`));
  const failure = error ?? data?.action.results[0]?.problem;
  return (
    <>
      <button
        className="action"
        aria-label={`${words(action)} ${id}`}
        aria-disabled={loading}
        onClick={() => isWanted() && void act()}
      >
        {words(action)}
      </button>
      {failure && (
        <p role="alert" className="failure">
          {explain(failure)}
        </p>
      )}
    </>
  );
}
