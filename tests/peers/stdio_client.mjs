// The official TypeScript client, over stdio. Reads {command, env, calls} on stdin, and prints what it saw.
import { json } from "node:stream/consumers";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

const { command: [command, ...args], env, calls } = await json(process.stdin);
const client = new Client({ name: "typescript-client", version: "1" });
client.onerror = (error) => {
  console.error(error);
  process.exit(1);
};
await client.connect(new StdioClientTransport({ command, args, env }));
const { tools } = await client.listTools();
const results = await Promise.all(calls.map(([name, args]) => client.callTool({ name, arguments: args })));
console.log(JSON.stringify({ tools, results }));
await client.close();
