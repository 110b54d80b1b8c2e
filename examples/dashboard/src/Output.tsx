import { useQuery } from "@apollo/client/react";
import { useState } from "react";
import { Banner } from "./Banner";
import { client, every } from "./client";
import { size } from "./format";
import { OutputDocument, type OutputStream } from "./generated/operations";
import { Panel } from "./Panel";
import { save } from "./save";

const SHOWN_BYTES = 8192;
const LARGEST_READ = 2 ** 20;

/** Asks for the file's end again and again. `jobOutput` would send every byte, however fast the job writes. */
export function Output({ id, hasEnded }: { id: string; hasEnded: boolean }) {
  const [{ stream, offset }, setView] = useState<{ stream: OutputStream; offset?: number }>({ stream: "STDOUT" });
  const [saveError, setSaveError] = useState("");
  // An ended job's last lines can take a while to reach the login node.
  const asked = useQuery(OutputDocument, {
    variables: { id, stream, offset, limit: SHOWN_BYTES },
    ...every(hasEnded ? 5 : 2),
  });
  const output = (asked.data ?? asked.previousData)?.job?.output;

  async function saveAll() {
    const pieces = [];
    for (let at = 0; at < output!.fileSize;) {
      const variables = { id, stream, offset: at, limit: LARGEST_READ };
      const piece = (await client.query({ query: OutputDocument, variables, fetchPolicy: "no-cache" })).data?.job
        ?.output;
      if (!piece || piece.fileSize < output!.fileSize) throw new Error("The file was removed or shortened meanwhile.");
      if (piece.nextOffset === at) break; // What is left is half a character.
      pieces.push(piece.text);
      at = piece.nextOffset;
    }
    save(`${id}.${stream.toLowerCase()}.txt`, pieces);
  }

  const streams = (
    <select
      aria-label="Stream"
      value={stream}
      onChange={({ target }) => setView({ stream: target.value as OutputStream })}
    >
      <option value="STDOUT">Standard output</option>
      <option value="STDERR">Standard error</option>
    </select>
  );
  const turnTo = (byte?: number) => () => setView({ stream, offset: byte });
  return (
    <Panel
      title="Output"
      asked={asked}
      otherwise={hasEnded ? "There is no file." : "There is no file yet."}
      tools={streams}
    >
      {output && (
        <>
          <div key={offset} className={offset === undefined ? "text tail" : "text"} tabIndex={0}>
            <pre>{(output.offset ? "…" : "") + output.text}</pre>
          </div>
          <nav aria-label="Parts of the output">
            <span className="muted">{size(output.fileSize)}</span>
            {output.fileSize > SHOWN_BYTES && (
              <>
                <button onClick={turnTo(0)}>Start</button>
                <button onClick={turnTo(Math.max(0, output.offset - SHOWN_BYTES))}>Earlier</button>
                <button onClick={turnTo(output.nextOffset < output.fileSize ? output.nextOffset : undefined)}>
                  Later
                </button>
                <button onClick={turnTo()}>End</button>
              </>
            )}
            <button
              onClick={() =>
                saveAll().then(
                  () => setSaveError(""),
                  (error) => setSaveError(error.message),
                )
              }
            >
              Save it all
            </button>
          </nav>
          {saveError && <Banner title="Nothing was saved.">{saveError}</Banner>}
        </>
      )}
    </Panel>
  );
}
