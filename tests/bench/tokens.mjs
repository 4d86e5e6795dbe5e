// Reads [{json, toon}] on stdin. Prints each text's tokens, and what TOON's reference decoder reads.
import { json } from "node:stream/consumers";
import { decode } from "@toon-format/toon";
import { countTokens } from "gpt-tokenizer/encoding/o200k_base";

const measured = (await json(process.stdin)).map((pair) => ({
  json: countTokens(pair.json),
  toon: countTokens(pair.toon),
  decoded: pair.decodes ? decode(pair.toon) : null,
}));
console.log(JSON.stringify(measured));
