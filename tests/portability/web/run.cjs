// Runs each job's model in onnxruntime-web's wasm back end. Jobs arrive on stdin and results leave on stdout, as JSON.
const { readFileSync } = require("node:fs");
const ort = require("onnxruntime-web");

const ARRAYS = { float32: Float32Array, int8: Int8Array, uint8: Uint8Array };

function toTensor({ dtype, shape, base64 }) {
  return new ort.Tensor(dtype, new ARRAYS[dtype](Uint8Array.from(Buffer.from(base64, "base64")).buffer), shape);
}

function fromTensor({ type, dims, data }) {
  const base64 = Buffer.from(data.buffer, data.byteOffset, data.byteLength).toString("base64");
  return { dtype: type, shape: dims, base64 };
}

async function runJob({ model, calls }) {
  const session = await ort.InferenceSession.create(readFileSync(model), { executionProviders: ["wasm"] });
  const outputs = [];
  for (const call of calls) {
    const feeds = Object.fromEntries(Object.entries(call).map(([name, array]) => [name, toTensor(array)]));
    outputs.push(fromTensor((await session.run(feeds))[session.outputNames[0]]));
  }
  await session.release();
  return { outputs };
}

async function main() {
  ort.env.wasm.numThreads = 1;
  const results = {};
  for (const [name, job] of Object.entries(JSON.parse(readFileSync(0, "utf8")))) {
    results[name] = await runJob(job).catch((error) => ({ error: String(error) }));
  }
  process.stdout.write(JSON.stringify(results));
}

main();
