// Prints what clients with their default settings make of a job that is cancelled: node caches.js URL TOKEN CLIENT ID
import { ApolloClient, HttpLink, InMemoryCache, gql } from "@apollo/client/core";
import { Client, cacheExchange, fetchExchange } from "@urql/core";
import { cacheExchange as graphcache } from "@urql/exchange-graphcache";

const [url, token, name, id] = process.argv.slice(2);
const headers = { authorization: `Bearer ${token}` };
const methods = [];
const realFetch = fetch;
globalThis.fetch = (address, options) => (methods.push(options.method), realFetch(address, options));

const LIST = gql`
  query List {
    jobs(filter: { mine: true }) {
      nodes { id name state cluster { id } native { ... on SlurmJob { partition } } }
    }
  }
`;
const JOB = gql`query Job($id: ID!) { job(id: $id) { id state } }`;
const CANCEL = gql`
  mutation Cancel($id: ID!) { cancelJobs(ids: [$id]) { results { jobId ok job { id state } } } }
`;

function apollo() {
  const client = new ApolloClient({ link: new HttpLink({ uri: url, headers }), cache: new InMemoryCache() });
  return {
    query: async (query, variables) => (await client.query({ query, variables })).data,
    mutate: async (mutation, variables) => (await client.mutate({ mutation, variables })).data,
  };
}

function urql(cache) {
  const client = new Client({ url, exchanges: [cache, fetchExchange], fetchOptions: { headers } });
  const dataOf = ({ data, error }) => error ? Promise.reject(error) : data;
  return {
    // As a mounted component does, it keeps its query active, which is what the caches act on.
    query: (query, variables) => {
      client.query(query, variables).subscribe(() => {});
      return client.query(query, variables).toPromise().then(dataOf);
    },
    mutate: (mutation, variables) => client.mutation(mutation, variables).toPromise().then(dataOf),
  };
}

const client = { apollo, urql: () => urql(cacheExchange), graphcache: () => urql(graphcache()) }[name]();
const listed = (await client.query(LIST)).jobs.nodes;
const before = (await client.query(JOB, { id })).job;
const [result] = (await client.mutate(CANCEL, { id })).cancelJobs.results;
const after = (await client.query(JOB, { id })).job;
const listedAfter = (await client.query(LIST)).jobs.nodes;
console.log(JSON.stringify({ listed, before, result, after, listedAfter, methods }));
