// Signing in, the frame around every page, and which page an address means.

import { Live, call, listen, session } from "./api.js";
import { h, mount, redraw, redrawLater } from "./dom.js";
import { editor } from "./editor/page.js";
import { activity, dropped } from "./pages/activity.js";
import { draft } from "./pages/draft.js";
import { inbox } from "./pages/inbox.js";
import { people } from "./pages/people.js";
import { run } from "./pages/run.js";
import { workflows } from "./pages/workflows.js";
import { Action, empty, failure, notice } from "./ui.js";

/** @import { Page, Token, Update, Visit } from "./types.js" */

/** @type {Record<string, { open: (visit: Visit) => Page, under: string }>} */
const ROUTES = {
  "": { open: activity, under: "Activity" },
  dropped: { open: dropped, under: "Activity" },
  runs: { open: run, under: "Activity" },
  inbox: { open: inbox, under: "Inbox" },
  workflows: { open: workflows, under: "Workflows" },
  edit: { open: editor, under: "Workflows" },
  drafts: { open: draft, under: "Workflows" },
  people: { open: people, under: "People" },
};

/** @type {Page} */
const NOT_FOUND = { title: () => "Not found", view: () => empty("There is no such page", h("a", { href: "#/" }, "Go to the activity")) };

const entering = new Action();
/** @type {Token | undefined} */
let me;
/** @type {Live<{ requests: unknown[], next: string | null }> | undefined} */
let waiting;
let current = { page: NOT_FOUND, under: "", name: "" };
let stream = new AbortController();
let connected = true;

/** @param {HashChangeEvent} [event] */
async function navigate(event) {
  if (event && current.page.unsaved?.() && !confirm("Leave without saving your changes?")) {
    history.pushState(null, "", event.oldURL);
    return;
  }
  const link = location.hash.match(/^#\/sign-in\/(.+)/)?.[1];
  if (link) history.replaceState(null, "", "#/");
  if (link || !me) {
    await entering.run(async () => {
      // A link that is opened twice should not lock out whoever it has already let in.
      if (link) await session.begin(link).catch((error) => session.exists() || Promise.reject(error));
      if (!session.exists()) return;
      me = await call("GET", "session");
      waiting = new Live(() => call("GET", "inbox?limit=10"), 1000);
    });
  }
  if (!me) return;
  const [path, query] = location.hash.slice(2).split("?");
  const [name, id = ""] = path.split("/");
  const route = Object.hasOwn(ROUTES, name) ? ROUTES[name] : undefined;
  const moved = current.name !== path;
  const page = route?.open({ me, id, query: new URLSearchParams(query) }) ?? NOT_FOUND;
  current = { page, under: route?.under ?? "", name: path };
  connect();
  if (event && moved) {
    scrollTo(0, 0);
    document.querySelector("main")?.focus({ preventScroll: true });
  }
  redraw();
}

/** A browser allows a server six connections, so a tab that nobody looks at gives its own up. */
function connect() {
  stream.abort();
  stream = new AbortController();
  if (me && !document.hidden) listen(current.page.follow, stream.signal, hear);
}

/** @param {Update} update */
function hear(update) {
  if (connected !== (update.type !== "disconnected")) redraw();
  connected = update.type !== "disconnected";
  if (["request", "refresh"].includes(update.type)) waiting?.refresh();
  if (connected) current.page.update?.(update);
}

const brand = () => h("a.brand", { href: "#/" }, h("img", { src: "console/icon.svg", alt: "" }), h("span", null, "paseo-flow"));

function signedOut() {
  document.title = "Sign in · paseo-flow";
  if (entering.busy) return h("p.loading", { role: "status" }, "Loading…");
  return h("main.gate", { key: "gate" }, h("div.card.stack", null,
    brand(),
    h("h1", null, session.exists() ? "The console cannot start" : "Sign in with a link"),
    failure(entering.error),
    session.exists()
      ? h("button", { onclick: () => navigate() }, "Try again")
      : [
          h("p", null, h("code", null, "paseo-flow serve"), " prints a link for whoever started it. Anyone else gets theirs from an admin, on the People page."),
          h("p.muted", null, "On the server, ", h("code", null, "paseo-flow token create NAME --link"), " makes another."),
        ]));
}

/** @param {Token} me */
function frame(me) {
  const count = waiting?.value?.requests.length ?? 0;
  const label = `${count}${waiting?.value?.next ? "+" : ""}`;
  document.title = `${count ? `(${label}) ` : ""}${current.page.title()} · paseo-flow`;
  const links = [["Activity", ""], ["Inbox", "inbox"], ["Workflows", "workflows"], ...(me.admin ? [["People", "people"]] : [])];
  const signOut = () => entering.run(() => call("DELETE", "session").then(session.forget));
  return h("div.frame", { key: "frame" },
    h("header.bar", null,
      brand(),
      h("nav", { "aria-label": "Pages" }, links.map(([name, path]) =>
        h("a", { href: `#/${path}`, "aria-current": current.under === name ? "page" : null },
          name, name === "Inbox" && count > 0 && h("span.count", null, label)))),
      h("div.me", null, h("span", null, me.person), h("button.link", { onclick: signOut }, "Sign out"))),
    h("main", { tabindex: -1 },
      !connected && notice("waits", "The connection to the server is lost, so this may be out of date. Trying again…"),
      failure(entering.error),
      h("div.page", { key: current.name }, current.page.view())));
}

mount(/** @type {Element} */ (document.getElementById("app")), () => (me && session.exists() ? frame(me) : signedOut()));
addEventListener("hashchange", navigate);
// Another tab has signed in or out, and this one must not go on under the old name.
addEventListener("storage", () => location.reload());
addEventListener("beforeunload", (event) => current.page.unsaved?.() && event.preventDefault());
addEventListener("keydown", (event) => current.page.shortcut?.(event));
document.addEventListener("visibilitychange", connect);
// Clocks on the page move.
setInterval(redrawLater, 1000);
navigate();
