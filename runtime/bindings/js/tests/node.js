// Answers each line of its input through the bridge.

import { createInterface } from "node:readline";
import * as rushlight from "rushlight";
import { answer } from "./bridge.js";

for await (const line of createInterface({ input: process.stdin })) console.log(await answer(rushlight, line));
