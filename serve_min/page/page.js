// The page of both the server and the static site. Each has its own answerer.js, which exports:
//   privacy, accept                 a sentence for the visitor, and the file types to offer
//   prepare(about, onProgress)      get ready; onProgress(share, words), or (null) when done
//   answer(file, onProgress)        resolves to the JSON of /predict, with a `preview` address
// An error's message is written for the visitor.
"use strict";

const NAMED_AT_MOST = 5;
const START_SECONDS = 30;
const byId = (id) => document.getElementById(id);
const readable = (label) => label.replaceAll("_", " ");
const percent = (p) => (p > 0.995 ? "over 99%" : p < 0.005 ? "under 1%" : `${Math.round(100 * p)}%`);
let latest = 0;

function listed(labels, conjunction) {
  const names = labels.map(readable), more = names.length - NAMED_AT_MOST;
  if (more > 0) names.splice(NAMED_AT_MOST, more, `${more.toLocaleString("en")} more`);
  const last = names.pop();
  return names.length ? `${names.join(", ")} ${conjunction} ${last}` : last;
}

function showProgress(share, words) {
  const loading = byId("loading");
  loading.hidden = share === null;
  loading.firstElementChild.textContent = words;
  loading.lastElementChild.value = share;
}

function show(verdict, detail, { remark = "", top = [], preview, review = false } = {}) {
  byId("result").hidden = false;
  byId("verdict").textContent = verdict;
  byId("detail").textContent = detail;
  byId("remark").textContent = remark;
  byId("review").hidden = !review;
  byId("preview").hidden = !preview;
  if (preview) byId("preview").src = preview;
  byId("bars").replaceChildren(...top.map(({ label, probability }) => {
    const row = byId("bar").content.firstElementChild.cloneNode(true);
    row.children[0].textContent = readable(label);
    row.children[1].textContent = percent(probability);
    row.querySelector(".fill").style.width = `${100 * probability}%`;
    return row;
  }));
  bringIntoView();
}

function bringIntoView() {
  const result = byId("result");
  result.scrollIntoView({ block: result.offsetHeight > innerHeight - 20 ? "start" : "nearest" });
}

function showAnswer(answer, about, remark) {
  const { preview, top } = answer;
  if (!answer.accepted) {
    return show("Refused", "This does not look like anything that the model knows. Try a clear " +
      `photo of ${listed(about.classes, "or")}.`, { remark, preview });
  }
  const others = answer.prediction_set.filter((label) => label !== answer.label);
  const doubt = others.length ? ` It could also be ${listed(others, "or")}.` : "";
  show(readable(answer.label), `Confidence: ${percent(answer.confidence)}.${doubt}`,
    { remark, top, preview, review: answer.decision === "review" });
}

function introduce(about, answerer) {
  const { classes } = about;
  byId("about").textContent = about.takes_photos
    ? `This model knows ${listed(classes, "and")}. Try a clear photo of one of them.`
    : "This model takes features, not photos: send one row as .npy to /predict.";
  byId("zone").hidden = !about.takes_photos;
  byId("list").hidden = classes.length <= NAMED_AT_MOST;
  byId("classes").replaceChildren(...classes.map(readable).sort(new Intl.Collator().compare).map(
    (name) => Object.assign(document.createElement("li"), { textContent: name })));
  byId("privacy").textContent = answerer.privacy;
  byId("file").accept = answerer.accept;
}

async function start() {
  if (location.protocol === "file:") {
    throw new Error("A browser will not run this page from a file. Put its folder on a web host, " +
      "or run “python -m http.server” in it.");
  }
  const signal = AbortSignal.timeout(1000 * START_SECONDS);
  const [about, answerer] = await Promise.all([
    fetch("about.json", { cache: "no-cache", signal }).then((response) => response.json()),
    import("./answerer.js"),
  ]).catch(() => {
    throw new Error("Part of this page did not arrive. Check your connection and reload it.");
  });
  introduce(about, answerer);
  answerer.prepare(about, showProgress).catch((error) => show("Not ready", error.message));
  return { about, answerer };
}

const started = start();
started.catch((error) => show("Not ready", error.message));

function refuse(reason) {
  latest++;
  show("No answer", reason);
}

async function ask(files) {
  const request = ++latest, [file] = files;
  const remark = files.length > 1 ? `One photo at a time: this is the first of ${files.length}.` : "";
  const ifLatest = (action) => (...given) => request === latest && action(...given);
  show("Looking…", "", { remark });
  try {
    const { about, answerer } = await started;
    if (file.size > about.max_bytes) {
      throw new Error(`Over ${about.max_bytes / 2 ** 20} MB: choose a smaller photo.`);
    }
    await file.slice(0, 1).arrayBuffer().catch(() => {
      throw new Error("That file could not be opened. It may be a folder, or have been moved.");
    });
    ifLatest(showAnswer)(await answerer.answer(file, ifLatest(showProgress)), about, remark);
  } catch (error) {
    ifLatest(show)("No answer", error.message, { remark });
  }
}

function receive(transfer) {
  if (transfer.items[0]?.webkitGetAsEntry()?.isDirectory) {
    refuse("That is a folder. Open it, and choose one photo.");
  } else if (transfer.files.length) {
    ask([...transfer.files]);
  } else {
    refuse("That is a link or text, not a photo. Save or copy the picture itself.");
  }
}

byId("preview").onload = bringIntoView;
for (const [button, input] of [["choose", "file"], ["take", "camera"]]) {
  byId(button).onclick = () => byId(input).click();
  byId(input).onchange = () => {
    if (byId(input).files.length) ask([...byId(input).files]);
    byId(input).value = "";
  };
}
document.onpaste = (event) => receive(event.clipboardData);
document.ondragover = (event) => { event.preventDefault(); byId("zone").classList.add("over"); };
document.ondragleave = () => byId("zone").classList.remove("over");
document.ondrop = (event) => {
  event.preventDefault();
  byId("zone").classList.remove("over");
  receive(event.dataTransfer);
};
