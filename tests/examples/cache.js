// Tries the dashboard's cache and a default one on queries that overlap. It runs in the dashboard's folder.
import { gql, InMemoryCache } from "@apollo/client";
import { runnerImport } from "vite";

const job = { __typename: "Job", id: "owens:1" };

function survives(cache, field, __typename, [first, second]) {
  const query = (part) => gql`{ job(id: "owens:1") { id ${field} { ... on ${__typename} { ${part} } } } }`;
  for (const part of [first, second]) {
    cache.writeQuery({ query: query(part), data: { job: { ...job, [field]: { __typename, [part]: "x" } } } });
  }
  return cache.readQuery({ query: query(first) }) !== null;
}

const trial = (cache) => ({
  native: survives(cache, "native", "SlurmJob", ["partition", "qos"]),
  reason: survives(cache, "reason", "Reason", ["explanation", "nativeText"]),
  array: survives(cache, "array", "JobArray", ["taskCount", "maxRunning"]),
  fragments:
    cache.readQuery({
      query: gql`
        {
          job(id: "owens:1") {
            ... on Node {
              id
            }
          }
        }
      `,
    }).job.id === job.id,
});

const { module } = await runnerImport("./src/cache.ts");
console.log(JSON.stringify({ ours: trial(module.cache), default: trial(new InMemoryCache()) }));
