// One round: both engines load a model, and then run it in short turns. browser.py gives the plan and gets the result.

import * as ort from "/onnxruntime/ort.wasm.min.mjs";
import { load } from "/rushlight/index.js";

// Both engines start on the browser's quick compiler, and get its good one for the functions that have run for long.
const WARM_UP = { milliseconds: 500, runs: 3 };
const TURN = { milliseconds: 60, runs: 1 };
const TURNS = 3;
// Lets the idle threads of the engine before stop spinning.
const PAUSE_MILLISECONDS = 50;
const ARRAYS = { float32: Float32Array, int64: BigInt64Array };

const ENGINES = {
  async rushlight(url, threads, inputs) {
    const module = await load(url, { threads });
    if (module.threads !== threads) throw new Error(`expected ${threads} threads, got ${module.threads}`);
    return async () => (await module.run("forward", inputs))[0].data;
  },
  // On the page's own thread, which is its quickest way.
  async onnxruntime(url, threads, inputs) {
    ort.env.wasm.numThreads = threads;
    const session = await ort.InferenceSession.create(url, { executionProviders: ["wasm"] });
    const tensors = inputs.map(({ dtype, data, shape }) => new ort.Tensor(dtype, data, shape));
    const feeds = Object.fromEntries(session.inputNames.map((name, index) => [name, tensors[index]]));
    return async () => (await session.run(feeds))[session.outputNames[0]].data;
  },
};

async function medianSeconds(run, { milliseconds, runs }) {
  await new Promise((resolve) => setTimeout(resolve, PAUSE_MILLISECONDS));
  const times = [];
  for (const end = performance.now() + milliseconds; times.length < runs || performance.now() < end; ) {
    const start = performance.now();
    await run();
    times.push((performance.now() - start) / 1000);
  }
  return times.sort((a, b) => a - b)[times.length >> 1];
}

async function play({ files, threads, inputs }) {
  for (const input of inputs) input.data = new ARRAYS[input.dtype](await (await fetch(input.url)).arrayBuffer());
  const lanes = [];
  for (const [engine, url] of Object.entries(files)) {
    const run = await ENGINES[engine](url, threads, inputs);
    await medianSeconds(run, WARM_UP);
    lanes.push({ engine, run, turns: [] });
  }
  for (let turn = 0; turn < TURNS; ++turn) {
    for (const { run, turns } of lanes.reverse()) turns.push(await medianSeconds(run, TURN));
  }
  const result = {};
  for (const { engine, run, turns } of lanes) result[engine] = { turns, output: [...(await run())] };
  return result;
}

const plan = JSON.parse(new URLSearchParams(location.search).get("plan"));
const result = await play(plan).catch((error) => ({ failure: String(error) }));
await fetch("/", { method: "POST", body: JSON.stringify(result) });
