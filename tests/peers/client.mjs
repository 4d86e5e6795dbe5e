// The official TypeScript client. Reads {url, key, calls} on stdin, and prints what it saw.
import { json } from "node:stream/consumers";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { McpError } from "@modelcontextprotocol/sdk/types.js";

const { url, key, calls } = await json(process.stdin);
const transport = new StreamableHTTPClientTransport(new URL(url), {
  requestInit: { headers: { Authorization: `Bearer ${key}` } },
});
const client = new Client({ name: "typescript-client", version: "1" });
client.onerror = (error) => {
  console.error(error);
  process.exit(1);
};
await client.connect(transport);

// Once it has the list, the client holds every result to its tool's outputSchema.
const { tools } = await client.listTools();
const replies = [];
for (const [name, args] of calls) {
  try {
    replies.push({ result: await client.callTool({ name, arguments: args }) });
  } catch (error) {
    if (!(error instanceof McpError) || !error.data) throw error;
    replies.push({ error: { code: error.code, data: error.data } });
  }
}
const version = transport.protocolVersion;
console.log(JSON.stringify({ version, instructions: client.getInstructions(), tools, replies }));
client.onerror = undefined;
await client.close();
