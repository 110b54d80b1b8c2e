// Relay's compiler finds these by their tag. It is never run.
graphql`
  query operationsListQuery {
    ...operationsList
  }
`;

graphql`
  fragment operationsList on Query
  @refetchable(queryName: "operationsPageQuery")
  @argumentDefinitions(count: { type: "Int", defaultValue: 2 }, cursor: { type: "String" }) {
    jobs(first: $count, after: $cursor, filter: { mine: true }) @connection(key: "operations_jobs", filters: []) {
      edges { node { ...operationsJob } }
    }
  }
`;

graphql`
  fragment operationsJob on Job @refetchable(queryName: "operationsJobQuery") {
    name
    state
    submittedAt
    cluster { title }
    native { ... on SlurmJob { partition } }
  }
`;

graphql`
  mutation operationsCancelMutation($id: ID!) {
    cancelJobs(ids: [$id]) { results { jobId ok job { state } } }
  }
`;

graphql`
  subscription operationsEventsSubscription {
    jobEvents { kind job { ...operationsJob } }
  }
`;
