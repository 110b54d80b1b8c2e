// Starts a gateway, and serves the built page in front of it for as long as it runs.
import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { resolve } from "node:path";
import { createInterface } from "node:readline";
import { preview } from "vite";

const options = process.argv.slice(2);
const command = options.some((option) => /^(--ssh|--config|-c)/.test(option)) ? "serve" : "demo";

// Detached, so that Ctrl-C reaches it once, through us: a second signal would cut its tidying short.
const gateway = spawn(resolve("../../scripts/run"), [command, "--port", "0", ...options], {
  cwd: process.env.STARTED_IN, // Where the paths in its options start.
  env: { ...process.env, HPCQL_TOKEN: "" },
  stdio: ["ignore", "pipe", "pipe"],
  detached: true,
});
const stop = () => gateway.killed || gateway.kill();
for (const ending of ["SIGINT", "SIGTERM", "SIGHUP", "exit"]) process.on(ending, stop);
gateway.on("close", (code) => process.exit(code ?? 1));

// The gateway logs each request, which would soon scroll the link away.
createInterface(gateway.stderr).on("line", (line) => /"level": ?"info"/.test(line) || console.error(line));
createInterface(gateway.stdout).on("line", (line) => {
  // With `[auth]` in its settings it makes no token, and the page asks for one.
  const link = /(http:\S+\/graphql)(#token=\S+)?$/.exec(line);
  if (link) void serve(link[1], link[2] ?? "");
  else if (options.includes("--help")) console.log(line);
});

async function serve(url, fragment) {
  process.env.HPCQL_URL = url;
  // Other users can read a browser's command line, so it gets a link that works once, and not the token.
  let ticket = `/open/${randomUUID()}`;
  const redeem = (request, response, next) => {
    if (request.url !== ticket) return next();
    ticket = null;
    response.writeHead(302, { location: `/${fragment}` }).end();
  };
  const server = await preview({
    logLevel: "silent", // Or it prints a stack trace for each socket that a closing tab cuts off.
    preview: { open: ticket },
    plugins: [{ name: "ticket", configurePreviewServer: ({ middlewares }) => void middlewares.use(redeem) }],
  });
  console.log(`\nThe dashboard is at this link${fragment && ", which carries your token"}. Ctrl-C stops it.\n`);
  console.log(`  ${server.resolvedUrls.local[0]}${fragment}\n`);
}
