const $ = (id) => document.getElementById(id);
const MARGIN_SECONDS = 0.08;

let job = new AbortController(); // Whatever is being transcribed. Starting anything else ends it.
let stopSpeaking = null;
let stopPlaying = null;
let addresses = [];

function say(message, isError = false) {
  $("status").textContent = message;
  $("status").classList.toggle("error", isError);
}

function addressOf(blob) {
  addresses.push(URL.createObjectURL(blob));
  return addresses.at(-1);
}

function begin() {
  job.abort();
  job = new AbortController();
  $("player").pause();
  addresses.splice(0).forEach(URL.revokeObjectURL);
  $("words").replaceChildren();
  $("partial").textContent = "";
  $("result").hidden = $("player").hidden = $("downloads").hidden = true;
  return job.signal;
}

async function request(path, options = {}) {
  const key = $("key").value.trim();
  const response = await fetch(path, { ...options, headers: key ? { Authorization: `Bearer ${key}` } : {} });
  if (response.status === 401) {
    $("key-field").hidden = false;
    throw new Error("Enter this server's API key.");
  }
  if (!response.ok) {
    const body = await response.json().catch(() => null);
    throw new Error(body?.error?.message ?? `The server answered ${response.status}.`);
  }
  return response;
}

async function showModel() {
  const { data: [model] } = await (await request("v1/models")).json();
  $("model").textContent = model.id;
  return model;
}

// The words are found in their text, which knows where spaces belong.
function addWords(text, words) {
  let place = 0;
  for (const { word, start, end, confidence } of words) {
    const found = text.indexOf(word, place);
    const span = Object.assign(document.createElement("span"), { className: "word", textContent: word });
    Object.assign(span.dataset, { start, end });
    span.title = `${start.toFixed(1)} s, ${Math.round(100 * confidence)}% sure`;
    span.style.setProperty("--doubt", 1 - confidence);
    $("words").append(found < 0 ? " " : text.slice(place, found), span);
    if (found >= 0) place = found + word.length;
  }
  $("result").hidden = false;
}

// Channels that carry different speech take a line for each turn.
function showTurns(words) {
  $("words").replaceChildren();
  words.forEach((word, place) => {
    const isTurn = word.channel !== words[place - 1]?.channel;
    $("words").append(isTurn ? `${place ? "\n" : ""}Channel ${word.channel}: ` : " ");
    addWords(word.word, [word]);
  });
}

function offerAudio(blob) {
  $("player").src = addressOf(blob);
  $("player").hidden = false;
}

function finish(name, { text, words, srt, vtt, warning }) {
  if (words[0]?.channel) showTurns(words);
  for (const [ending, content] of Object.entries({ txt: `${text}\n`, srt, vtt })) {
    $(ending).href = addressOf(new Blob([content], { type: "text/plain;charset=utf-8" }));
    $(ending).download = `${name}.${ending}`;
  }
  $("partial").textContent = "";
  $("downloads").hidden = !text;
  say(warning ?? (text ? "Done." : "No speech was heard."), Boolean(warning));
}

async function transcribe(file) {
  const signal = begin();
  const body = new FormData();
  body.set("file", file);
  body.set("stream", "true");
  body.set("hotwords", $("hotwords").value);
  say(`Transcribing ${file.name}…`);
  await showModel(); // A missing key should not wait for the upload.
  const response = await request("v1/audio/transcriptions", { method: "POST", body, signal });
  offerAudio(file);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", part; !(part = await reader.read()).done; ) {
    const lines = (rest + part.value).split("\n\n");
    rest = lines.pop();
    for (const event of lines.map((line) => JSON.parse(line.slice("data: ".length)))) {
      if (event.error) throw new Error(event.error.message);
      if (event.type === "transcript.text.done") return finish(file.name.replace(/\.[^.]*$/, ""), event);
      addWords(event.delta, event.words);
    }
  }
  throw new Error("The server stopped before the end.");
}

function wavFile(parts, rate) {
  const size = parts.reduce((sum, part) => sum + part.byteLength, 0);
  const numbers = (...values) => new Uint32Array(values);
  const format = [numbers(16), new Uint16Array([1, 1]), numbers(rate, 2 * rate), new Uint16Array([2, 16])];
  return new Blob(["RIFF", numbers(36 + size), "WAVEfmt ", ...format, "data", numbers(size), ...parts], { type: "audio/wav" });
}

function openSocket(rate) {
  const address = new URL("v1/audio/live", location.href.replace(/^http/, "ws"));
  address.search = new URLSearchParams({ sample_rate: rate, hotwords: $("hotwords").value });
  const key = [...$("key").value.trim()].map((sign) => sign.charCodeAt().toString(16)).join("");
  return new WebSocket(address, key ? ["harken", `key.${key}`] : ["harken"]);
}

async function speak() {
  if (!navigator.mediaDevices) throw new Error("Browsers allow the microphone only on localhost or over HTTPS.");
  const signal = begin();
  const model = await showModel();
  // These filters are made for calls, and a recogniser does better without them.
  const media = await navigator.mediaDevices.getUserMedia({ audio: { echoCancellation: false, noiseSuppression: false } });
  const context = new AudioContext();
  await context.audioWorklet.addModule("microphone.js");
  const microphone = new AudioWorkletNode(context, "microphone", { numberOfOutputs: 0, channelCount: 1, channelCountMode: "explicit" });
  const socket = openSocket(context.sampleRate);
  const parts = [];

  function release() {
    media.getTracks().forEach((track) => track.stop());
    if (context.state !== "closed") context.close();
    showSpeaking(null);
  }
  microphone.port.onmessage = ({ data }) => {
    socket.send(data ?? "end");
    if (data) parts.push(data);
    else release();
  };

  try {
    await new Promise((resolve, reject) => {
      if (signal.aborted) resolve();
      signal.onabort = resolve;
      socket.onclose = () => reject(new Error("The server closed the connection. It may be busy."));
      socket.onmessage = ({ data }) => {
        const event = JSON.parse(data);
        if (event.type === "error") reject(new Error(event.error.message));
        if (event.type === "final") addWords(` ${event.text}`, event.words);
        if (event.type === "partial") $("partial").textContent = event.text;
        if (event.type === "done") resolve(finish("speech", event));
        if (event.type === "ready") {
          context.createMediaStreamSource(media).connect(microphone);
          showSpeaking(() => microphone.port.postMessage("stop"));
          $("result").hidden = false;
          say(model.streaming ? "Listening…" : "Listening… The words appear when you pause.");
        }
      };
    });
  } finally {
    socket.onmessage = null;
    socket.close();
    release();
    if (!signal.aborted && parts.length) offerAudio(wavFile(parts, context.sampleRate));
  }
}

function showSpeaking(stop) {
  stopSpeaking = stop;
  $("speak").textContent = stop ? "Stop" : "Speak";
  $("speak").classList.toggle("listening", Boolean(stop));
}

async function play(span) {
  if ($("player").hidden) return say("Stop speaking to hear a word.");
  stopPlaying?.();
  const start = Math.max(0, span.dataset.start - MARGIN_SECONDS);
  $("player").currentTime = start;
  await $("player").play().catch((error) => {
    throw error.name === "NotSupportedError" ? new Error("This browser cannot play that kind of file.") : error;
  });
  const timer = setTimeout(() => { $("player").pause(); stopPlaying(); }, 1000 * (span.dataset.end - start + MARGIN_SECONDS));
  span.classList.add("playing");
  stopPlaying = () => { clearTimeout(timer); span.classList.remove("playing"); };
}

const reporting = (task) => task?.catch((error) => error.name === "AbortError" || say(error.message, true));

$("file").onchange = ({ target }) => {
  if (target.files[0]) reporting(transcribe(target.files[0]));
  target.value = "";
};
$("speak").onclick = () => (stopSpeaking ? stopSpeaking() : reporting(speak()));
$("words").onclick = ({ target }) => target.matches(".word") && reporting(play(target));
$("key").onchange = () => reporting(showModel().then(() => say("")));
document.ondragover = document.ondragleave = document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.toggle("dragging", event.type === "dragover");
  if (event.type === "drop" && event.dataTransfer.files[0]) reporting(transcribe(event.dataTransfer.files[0]));
};
reporting(showModel());
