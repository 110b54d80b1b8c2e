import { client } from "./client";
import { ExportDocument, type ExportQuery, type JobFilter } from "./generated/operations";
import { save } from "./save";

const COLUMNS = [
  ...["id", "name", "owner", "account", "queue", "outcome", "exitCode", "submittedAt", "startedAt", "finishedAt"],
  ...["elapsedSeconds", "cpus", "gpus", "cpuHours", "gpuHours", "cpuEfficiency"],
];

/** A spreadsheet runs a cell that starts like a formula, quoted or not. A leading apostrophe keeps it text. */
function cell(value: unknown): string {
  if (typeof value !== "string") return String(value ?? "");
  const text = /^\s*[=+\-@＝＋－＠]|^[\t\r\n]/.test(value) ? `'${value}` : value;
  return `"${text.replaceAll('"', '""')}"`;
}

/** Saves every matching job, a row for each task. The cursor holds the window, so no job is repeated or skipped. */
export async function exportJobs(since: string, filter: JobFilter) {
  // Without a byte order mark, Excel does not read UTF-8.
  const lines = [`\ufeff${COLUMNS.join()}\r\n`];
  let page: ExportQuery["jobHistory"] | undefined;
  do {
    const variables = { since, filter, after: page?.pageInfo.endCursor };
    page = (await client.query({ query: ExportDocument, variables, fetchPolicy: "no-cache" })).data?.jobHistory;
    for (const job of page!.nodes) {
      const values: Record<string, unknown> = { ...job, ...job.usage };
      lines.push(`${COLUMNS.map((column) => cell(values[column])).join()}\r\n`);
    }
  } while (page!.pageInfo.hasNextPage);
  save("jobs.csv", lines);
}
