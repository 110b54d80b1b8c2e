import { useQuery } from "@apollo/client/react";
import { useState } from "react";
import { Banner } from "./Banner";
import { client, endpoint, every } from "./client";
import { size } from "./format";
import { DownloadLinkDocument, FilesDocument } from "./generated/operations";
import { Panel } from "./Panel";
import { save } from "./save";

const PAGE_SIZE = 100;
const baseName = (path: string) => path.slice(path.lastIndexOf("/") + 1);
const folderOf = (path: string) => path.slice(0, path.lastIndexOf("/") + 1).slice(0, -1) || ".";

export function Files({ id }: { id: string }) {
  const [{ path, after }, setView] = useState<{ path: string; after?: string }>({ path: "." });
  const [failure, setFailure] = useState("");
  const asked = useQuery(FilesDocument, { variables: { id, path, after, first: PAGE_SIZE }, ...every(10) });
  const files = asked.data?.job?.files;

  // A link lasts five minutes, so it is asked for at the click.
  async function download(file: string) {
    const { data } = await client.query({
      query: DownloadLinkDocument,
      variables: { id, path: file },
      fetchPolicy: "no-cache",
    });
    const link = data?.job?.file?.downloadUrl;
    if (!link) throw new Error(`${file} is gone, or is not a regular file.`);
    save("", new URL(link, endpoint));
    setFailure("");
  }

  const tools = (
    <>
      {path !== "." && <button onClick={() => setView({ path: folderOf(path) })}>Up from {baseName(path)}</button>}
      {after && <button onClick={() => setView({ path })}>First files</button>}
      {files?.length === PAGE_SIZE && (
        <button onClick={() => setView({ path, after: files.at(-1)!.path })}>More files</button>
      )}
    </>
  );
  return (
    <Panel title="Files" asked={asked} otherwise={files ? "Nothing here." : "There is no such folder."} tools={tools}>
      {!!files?.length && (
        <>
          <ul className="files">
            {files.map((file) => (
              <li key={file.path}>
                <button
                  onClick={() =>
                    file.isDirectory
                      ? setView({ path: file.path })
                      : download(file.path).catch((error) => setFailure(error.message))
                  }
                >
                  {baseName(file.path) + (file.isDirectory ? "/" : "")}
                </button>
                <span className="muted">{file.size !== null && size(file.size)}</span>
              </li>
            ))}
          </ul>
          {failure && <Banner title="Not downloaded.">{failure}</Banner>}
        </>
      )}
    </Panel>
  );
}
