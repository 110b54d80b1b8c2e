// Starts the demo, and serves the built page in front of it for as long as it runs.
import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { createInterface } from "node:readline";
import { preview } from "vite";

// Detached, so that Ctrl-C reaches it once, through us: a second signal would cut its tidying short.
const demo = spawn("../../scripts/run", ["demo", "--port", "0", ...process.argv.slice(2)], {
  env: { ...process.env, HPCQL_TOKEN: "" },
  stdio: ["ignore", "pipe", "pipe"],
  detached: true,
});
const stop = () => demo.killed || demo.kill();
for (const ending of ["SIGINT", "SIGTERM", "SIGHUP", "exit"]) process.on(ending, stop);
demo.on("close", (code) => process.exit(code ?? 1));

// The gateway logs each request, which would soon scroll the link away.
createInterface(demo.stderr).on("line", (line) => /"level": ?"info"/.test(line) || console.error(line));
createInterface(demo.stdout).on("line", (line) => {
  const link = /(http:\S+)#token=(\S+)/.exec(line);
  if (link) void serve(link[1], link[2]);
});

async function serve(gateway, token) {
  process.env.HPCQL_URL = gateway;
  // Other users can read a browser's command line, so it gets a link that works once, and not the token.
  let ticket = `/open/${randomUUID()}`;
  const redeem = (request, response, next) => {
    if (request.url !== ticket) return next();
    ticket = null;
    response.writeHead(302, { location: `/#token=${token}` }).end();
  };
  const server = await preview({
    preview: { open: ticket },
    plugins: [{ name: "ticket", configurePreviewServer: ({ middlewares }) => void middlewares.use(redeem) }],
  });
  console.log(`\nThe dashboard is at this link, which carries your token. Ctrl-C stops it.\n`);
  console.log(`  ${server.resolvedUrls.local[0]}#token=${token}\n`);
}
