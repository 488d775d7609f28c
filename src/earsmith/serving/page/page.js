// Text from the server is only ever set as text, never as HTML.
const element = (id) => document.getElementById(id);
let stopListening = null;

function tell(message, isError = false) {
  element("status").textContent = message;
  element("status").classList.toggle("error", isError);
}

function addLine({ start, text }) {
  const line = document.createElement("p"), time = document.createElement("time");
  time.textContent = `${Math.floor(start / 60)}:${String(Math.floor(start % 60)).padStart(2, "0")}`;
  line.dir = "auto";
  line.append(time, text);
  element("lines").append(line);
}

function setBusy(isBusy) {
  element("speak").disabled = element("choose").disabled = isBusy;
  element("partial").textContent = "";
  if (isBusy) element("lines").replaceChildren();
}

const terms = () => element("terms").value.split(",").map((term) => term.trim()).filter(Boolean);

async function request(path, options = {}) {
  const key = element("key").value;
  const response = await fetch(path, { ...options, headers: key ? { Authorization: `Bearer ${key}` } : {} });
  if (response.status === 401) {
    element("key-field").hidden = false;
    throw new Error(key ? "The API key is wrong." : "This server needs an API key.");
  }
  const body = await response.json();
  if (!response.ok) throw new Error(body.error.message);
  return body;
}

async function showModel() {
  try {
    element("model").textContent = (await request("v1/models")).data[0].id;
    tell("");
  } catch (error) {
    tell(error.message, true);
  }
}

async function upload(file) {
  if (!file || element("choose").disabled) return;
  const form = new FormData();
  form.append("file", file);
  form.append("response_format", "verbose_json");
  for (const term of terms()) form.append("keywords[]", term);
  setBusy(true);
  tell(`Transcribing ${file.name}…`);
  try {
    const result = await request("v1/audio/transcriptions", { method: "POST", body: form });
    result.segments.forEach(addLine);
    tell(result.text ? `${file.name}, ${result.duration.toFixed(1)} s` : `No words were heard in ${file.name}.`);
  } catch (error) {
    tell(error.message, true);
  }
  setBusy(false);
}

async function listen() {
  if (!navigator.mediaDevices) {
    throw new Error("A browser lends its microphone only to a page on localhost or on HTTPS.");
  }
  // A browser's own processing is made for calls, and distorts what a model was trained on.
  const plain = { echoCancellation: false, noiseSuppression: false, autoGainControl: false };
  const microphone = await navigator.mediaDevices.getUserMedia({ audio: plain });
  const context = new AudioContext();
  await context.audioWorklet.addModule("microphone.js");
  const capture = new AudioWorkletNode(context, "microphone", {
    numberOfOutputs: 0, channelCount: 1, channelCountMode: "explicit",
  });
  const socket = new WebSocket(new URL("v1/stream", location.href.replace(/^http/, "ws")));
  const send = (message) => socket.send(JSON.stringify(message));
  let ending = ["The connection to the server was lost.", true];

  function release() {
    capture.port.onmessage = stopListening = null;
    microphone.getTracks().forEach((track) => track.stop());
    if (context.state !== "closed") context.close();
    element("speak").textContent = "Speak";
    element("speak").classList.remove("listening");
  }

  function begin() {
    capture.port.onmessage = ({ data }) => socket.send(data);
    context.createMediaStreamSource(microphone).connect(capture);
    stopListening = () => {
      release();
      element("speak").disabled = true;
      send({ type: "finish" });
    };
    Object.assign(element("speak"), { textContent: "Stop", disabled: false, className: "listening" });
    tell("Listening…");
  }

  socket.onopen = () => send({
    type: "start", sample_rate: context.sampleRate, hotwords: terms(), api_key: element("key").value,
  });
  socket.onmessage = ({ data }) => {
    const event = JSON.parse(data);
    element("partial").textContent = event.type === "partial" ? event.text : "";
    if (event.type === "ready") begin();
    if (event.type === "utterance") addLine(event);
    if (event.type === "done") ending = [event.text ? "" : "No words were heard."];
    if (event.type === "error") ending = [event.message, true];
  };
  socket.onclose = () => {
    release();
    setBusy(false);
    tell(...ending);
  };
}

element("speak").onclick = () => {
  if (stopListening) return stopListening();
  setBusy(true);
  listen().catch((error) => {
    setBusy(false);
    tell(`The microphone cannot be used. ${error.message}`, true);
  });
};
element("choose").onclick = () => element("file").click();
element("file").onchange = ({ target }) => upload(target.files[0]).then(() => { target.value = ""; });
element("key").onchange = showModel;
document.ondragover = document.ondragleave = document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.toggle("dragging", event.type === "dragover");
  if (event.type === "drop") upload(event.dataTransfer.files[0]);
};
showModel();
