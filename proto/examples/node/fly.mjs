// Flight software in miniature: sends captures or photos to a Swath daemon, and follows their results.
//
//   npm install
//   node fly.mjs --flight morning [--to HOST:PORT] [--credentials client.json] card/IMG_*.tif
//
// It prints a line of JSON for each frame, and one for the finished map. It rides out a lost link.

import { readFileSync } from "node:fs";
import { basename } from "node:path";
import { Readable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { parseArgs, promisify } from "node:util";
import { inflateSync } from "node:zlib";
import grpc from "@grpc/grpc-js";
import protoLoader from "@grpc/proto-loader";

const MIB = 1 << 20;
const PATIENCE_MS = 60_000;
const LOST = [grpc.status.UNAVAILABLE, grpc.status.CANCELLED, grpc.status.UNKNOWN];

function connect(address, credentialsPath) {
  const proto = fileURLToPath(new URL("../../swath/v1/swath.proto", import.meta.url));
  const definition = protoLoader.loadSync(proto, { longs: Number, enums: String, defaults: true });
  const { Swath } = grpc.loadPackageDefinition(definition).swath.v1;
  const options = {
    "grpc.max_receive_message_length": 512 * MIB,
    "grpc.keepalive_time_ms": 5_000,
    "grpc.keepalive_timeout_ms": 30_000,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1_000,
    "grpc.enable_http_proxy": 0,
  };
  if (!credentialsPath) return new Swath(address, grpc.credentials.createInsecure(), options);

  const { certificate, token } = JSON.parse(readFileSync(credentialsPath, "utf8"));
  const bearer = grpc.Metadata.fromHttp2Headers({ authorization: `Bearer ${token}` });
  const credentials = grpc.credentials.combineChannelCredentials(
    grpc.credentials.createSsl(Buffer.from(certificate)),
    grpc.credentials.createFromMetadataGenerator((_, done) => done(null, bearer)),
  );
  return new Swath(address, credentials, { ...options, "grpc.ssl_target_name_override": "swath" });
}

// Every call is safe to repeat. One that lasted a while got through, so the patience begins again.
async function persistently(call) {
  for (let lostAt = Date.now(); ; await sleep(200)) {
    const began = Date.now();
    try {
      return await call();
    } catch (error) {
      if (Date.now() - began > PATIENCE_MS) lostAt = Date.now();
      if (!LOST.includes(error.code) || Date.now() - lostAt > PATIENCE_MS) throw error;
    }
  }
}

// Resolves once the daemon has the frame on its disk. Until then, keep the frame.
function send(daemon, flight, id, paths) {
  const files = paths.map((path) => readFileSync(path));
  const parts = paths.map((path, i) => ({ name: basename(path), sizeBytes: files[i].length }));
  function* messages() {
    yield { frame: { flight, id, parts } };
    for (const file of files)
      for (let start = 0; start < file.length; start += MIB)
        yield { data: file.subarray(start, start + MIB) };
  }
  return new Promise((resolve, reject) => {
    const call = daemon.send((error, receipt) => (error ? reject(error) : resolve(receipt)));
    Readable.from(messages()).pipe(call);
  });
}

// Prints results until each of these frames has had one. After a lost link it resumes from the last.
async function follow(daemon, flight, ids) {
  const request = { flight, afterSequence: 0, recordId: "" };
  await persistently(async () => {
    for await (const result of daemon.subscribe(request)) {
      Object.assign(request, { afterSequence: result.sequence, recordId: result.recordId });
      if (ids.delete(result.frameId)) console.log(JSON.stringify(described(result)));
      if (!ids.size) return;
    }
  });
}

function described({ frameId, status, message, model, rows, columns, classMap, patches, placement }) {
  if (!classMap) return { frameId, status, message };
  // The rows begin at byte 41 of the PNG, each with one byte before its pixels.
  const bytes = inflateSync(classMap.png.subarray(41));
  const pixels = Object.fromEntries(model.classes.map((name) => [name, 0]));
  for (let row = 0; row < rows; row++)
    for (const position of bytes.subarray(row * (columns + 1) + 1, (row + 1) * (columns + 1)))
      if (position !== 255) pixels[model.classes[position]]++;
  return { frameId, status, pixels, patches: patches.length, cornersDeg: placement.cornersDeg };
}

async function main() {
  const text = { type: "string" };
  const { values, positionals } = parseArgs({
    options: { flight: text, to: text, credentials: text },
    allowPositionals: true,
  });
  if (!values.flight || !positionals.length) throw new Error("Give --flight NAME and the files to send.");

  // IMG_0001_1.tif to IMG_0001_6.tif are one capture. A photo is a frame by itself.
  const frames = new Map();
  for (const path of positionals) {
    const id = path.replace(/(IMG_\d+)_\d+\.tif$/i, "$1");
    frames.set(id, [...(frames.get(id) ?? []), path]);
  }

  const { flight } = values;
  const daemon = connect(values.to ?? "127.0.0.1:50051", values.credentials);
  async function sendAll() {
    for (const [id, paths] of frames) await persistently(() => send(daemon, flight, id, paths));
  }
  await Promise.all([sendAll(), follow(daemon, flight, new Set(frames.keys()))]);
  const { maps } = await persistently(() => promisify(daemon.finishMap).call(daemon, { flight }));
  console.log(JSON.stringify({ maps: maps.map((map) => map.folder) }));
  daemon.close();
}

main().catch((error) => {
  console.error(error.details ?? error.message);
  process.exit(1);
});
