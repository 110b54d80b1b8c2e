import { defineConfig } from "vite";

// The page and the API share an origin, so the gateway needs no `cors_origins`.
const gateway = new URL(process.env.HPCQL_URL || "http://127.0.0.1:8000/graphql");
const proxy = {
  [gateway.pathname]: { target: gateway.origin, ws: true },
  [new URL("download", gateway).pathname]: gateway.origin,
};

export default defineConfig({
  // Relative, so that the built page can be served under any path.
  base: "./",
  define: { ENDPOINT_PATH: JSON.stringify(gateway.pathname) },
  server: { host: "127.0.0.1", proxy },
});
