// A graph of steps that can be panned and zoomed, and in the editor rearranged and rewired.

import { h, redraw, redrawLater } from "./dom.js";
import { NODE, edgePath, loopPath } from "./layout.js";

/** @import { Box, GraphNode } from "./layout.js" */

/** @typedef {{ step?: string, edge?: [from: string, to: string] }} Selection */
/**
 * @typedef {object} Editing
 * @property {(step: string, dx: number, dy: number, gesture: unknown) => void} move
 * @property {(from: string, to: string) => void} connect
 * @property {() => void} remove Removes what is selected.
 */
/**
 * @typedef {object} Scene
 * @property {GraphNode[]} nodes
 * @property {Map<string, Box>} boxes
 * @property {Selection} selection
 * @property {(selection: Selection) => void} select
 * @property {Editing} [editing]
 */

const MARGIN = 36;
/** @type {Record<string, [number, number]>} */
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

export class Canvas {
  #x = 0;
  #y = 0;
  #zoom = 1;
  /** @type {HTMLElement | undefined} */
  #element;
  /** @type {Scene} */
  #scene = { nodes: [], boxes: new Map(), selection: {}, select() {} };
  /** @type {{ from: string, x: number, y: number } | undefined} An edge that is being drawn. */
  #wire;
  /** @type {Map<number, { x: number, y: number }>} */
  #pointers = new Map();

  /**
   * Shows as much as fits without zooming out past `least`.
   * @param {number} [least]
   */
  fit(least = 0.02) {
    const boxes = [...this.#scene.boxes.values()];
    if (!this.#element || !boxes.length) return;
    const { clientWidth, clientHeight } = this.#element;
    const [left, top] = [Math.min(...boxes.map((box) => box.x)), Math.min(...boxes.map((box) => box.y))];
    const width = Math.max(...boxes.map((box) => box.x + box.width)) - left;
    const height = Math.max(...boxes.map((box) => box.y + box.height)) - top;
    this.#zoom = Math.max(least, Math.min(1, (clientWidth - MARGIN) / width, (clientHeight - 2 * MARGIN) / height));
    this.#x = (clientWidth - width * this.#zoom) / 2 - left * this.#zoom;
    this.#y = MARGIN - top * this.#zoom;
    redraw();
  }

  /** @param {HTMLElement} element */
  #attach(element) {
    this.#element = element;
    let width = element.clientWidth;
    this.reset();
    new ResizeObserver(() => {
      // A scroll bar that comes or goes is no reason to lose someone's place.
      if (Math.abs(element.clientWidth - width) > MARGIN) this.reset();
      width = element.clientWidth;
    }).observe(element);
  }

  /** Starts over from a readable size, with the selected step in sight. */
  reset() {
    this.fit(0.6);
    this.reveal(this.#scene.selection.step);
  }

  /** @param {string | undefined} step */
  reveal(step) {
    const box = this.#scene.boxes.get(step ?? "");
    if (!box || !this.#element) return;
    /** @type {(offset: number, start: number, length: number, room: number) => number} */
    const within = (offset, start, length, room) => {
      const [near, far] = [offset + start * this.#zoom, offset + (start + length) * this.#zoom];
      return near >= 0 && far <= room ? offset : offset + (near < 0 ? MARGIN - near : room - MARGIN - far);
    };
    this.#x = within(this.#x, box.x, NODE.width, this.#element.clientWidth);
    this.#y = within(this.#y, box.y, NODE.height, this.#element.clientHeight);
    redraw();
  }

  /**
   * @param {number} factor
   * @param {{ clientX: number, clientY: number }} [about] The point that stays still, or else the middle.
   */
  #zoomBy(factor, about) {
    const frame = /** @type {HTMLElement} */ (this.#element).getBoundingClientRect();
    const [x, y] = about ? [about.clientX - frame.left, about.clientY - frame.top] : [frame.width / 2, frame.height / 2];
    const zoom = Math.min(2, Math.max(0.02, this.#zoom * factor));
    this.#x = x - ((x - this.#x) * zoom) / this.#zoom;
    this.#y = y - ((y - this.#y) * zoom) / this.#zoom;
    this.#zoom = zoom;
  }

  /** @param {WheelEvent} event */
  #wheel(event) {
    // A trackpad's pinch comes as a wheel with the control key. Outside the editor a plain wheel scrolls the page.
    if (event.ctrlKey || event.metaKey) this.#zoomBy(Math.exp(-Math.max(-30, Math.min(30, event.deltaY)) / 150), event);
    else if (this.#scene.editing) [this.#x, this.#y] = [this.#x - event.deltaX, this.#y - event.deltaY];
    else return;
    event.preventDefault();
  }

  /** @param {PointerEvent} down */
  #press(down) {
    const target = /** @type {Element} */ (down.target);
    if (down.button !== 0 || target.closest(".zoom")) return;
    const { editing } = this.#scene;
    const step = stepAt(target);
    const port = target.closest(".port");
    const gesture = new AbortController();
    let dragged = false;
    this.#pointers.set(down.pointerId, { x: down.clientX, y: down.clientY });

    /** @param {PointerEvent} event */
    const move = (event) => {
      const last = this.#pointers.get(down.pointerId);
      if (event.pointerId !== down.pointerId || !last) return;
      const [dx, dy] = [event.clientX - last.x, event.clientY - last.y];
      if (!dragged && Math.hypot(dx, dy) < 4) return;
      dragged = true;
      const other = [...this.#pointers.values()].find((pointer) => pointer !== last);
      if (other) {
        const spread = Math.hypot(event.clientX - other.x, event.clientY - other.y) / Math.hypot(last.x - other.x, last.y - other.y);
        if (Number.isFinite(spread)) this.#zoomBy(spread, { clientX: other.x, clientY: other.y });
      } else if (step !== undefined && port) {
        const frame = /** @type {HTMLElement} */ (this.#element).getBoundingClientRect();
        this.#wire = { from: step, x: (event.clientX - frame.left - this.#x) / this.#zoom, y: (event.clientY - frame.top - this.#y) / this.#zoom };
      } else if (step !== undefined && editing) {
        editing.move(step, dx / this.#zoom, dy / this.#zoom, gesture);
      } else {
        [this.#x, this.#y] = [this.#x + dx, this.#y + dy];
      }
      Object.assign(last, { x: event.clientX, y: event.clientY });
      redrawLater();
    };
    /** @param {PointerEvent} event */
    const release = (event) => {
      if (event.pointerId !== down.pointerId) return;
      gesture.abort();
      this.#pointers.delete(down.pointerId);
      const over = event.type === "pointerup" ? stepAt(document.elementFromPoint(event.clientX, event.clientY)) : undefined;
      if (this.#wire && over !== undefined && over !== this.#wire.from) editing?.connect(this.#wire.from, over);
      else if (editing && !dragged && step === undefined && !target.closest(".edge")) this.#scene.select({});
      this.#wire = undefined;
      redraw();
    };
    addEventListener("pointermove", move, { signal: gesture.signal });
    addEventListener("pointerup", release, { signal: gesture.signal });
    addEventListener("pointercancel", release, { signal: gesture.signal });
  }

  /** @param {KeyboardEvent} event */
  #key(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const { editing, select } = this.#scene;
    const step = stepAt(/** @type {Element} */ (event.target));
    const [dx, dy] = ARROWS[event.key] ?? [0, 0];
    if ((dx || dy) && editing && step !== undefined) editing.move(step, dx * 12, dy * 12, `keys ${step}`);
    else if (dx || dy) [this.#x, this.#y] = [this.#x - dx * 48, this.#y - dy * 48];
    else if (["+", "=", "-"].includes(event.key)) this.#zoomBy(event.key === "-" ? 0.8 : 1.25);
    else if (editing && event.key === "Escape") select({});
    else if (editing && ["Delete", "Backspace"].includes(event.key)) {
      if (step !== undefined) select({ step });
      editing.remove();
      this.#element?.focus();
    } else return;
    event.preventDefault();
  }

  /** @param {Scene} scene */
  view(scene) {
    this.#scene = scene;
    const { nodes, boxes, editing } = scene;
    const all = [...boxes.values()];
    const placed = nodes.flatMap((node) => (boxes.has(node.id) ? [{ node, box: /** @type {Box} */ (boxes.get(node.id)) }] : []));
    const wired = this.#wire && boxes.get(this.#wire.from);
    return h("div.canvas", {
      class: editing && "editing",
      role: "group",
      "aria-label": "Graph of steps",
      tabindex: 0,
      mounted: this.#attach.bind(this),
      onpointerdown: this.#press.bind(this),
      onwheel: this.#wheel.bind(this),
      onkeydown: this.#key.bind(this),
    },
      h("div.world", { style: { transform: `translate(${this.#x}px, ${this.#y}px) scale(${this.#zoom})` } },
        h("div", null, placed.map(({ node, box }) => this.#node(node, box))),
        h("svg", { "aria-hidden": true },
          h("defs", null, h("marker", { id: "arrow", viewBox: "0 0 8 8", refX: 6, refY: 4, markerWidth: 5, markerHeight: 5, orient: "auto" }, h("path", { d: "M0 0L8 4L0 8z" }))),
          h("g", null, placed.flatMap(({ node, box }) => node.after.map((from) => this.#edge(from, node.id, box, all)))),
          h("g", null, placed.map(({ node, box }) => {
            const to = boxes.get(node.loopTo ?? "");
            return to && h("path.line.loop", { d: loopPath(box, to, all) });
          })),
          wired && this.#wire && h("path.line.wire", { d: edgePath(wired, { ...this.#wire, width: 0, height: 0 }, []) }))),
      h("div.zoom", null,
        h("button", { "aria-label": "Zoom out", onclick: () => this.#zoomBy(0.8) }, "−"),
        h("button", { "aria-label": "Zoom in", onclick: () => this.#zoomBy(1.25) }, "+"),
        h("button", { onclick: () => this.fit() }, "Fit")));
  }

  /**
   * @param {GraphNode} node
   * @param {Box} box
   */
  #node(node, box) {
    const { selection, select, editing } = this.#scene;
    const selected = selection.step === node.id;
    const onfocus = (/** @type {Event} */ event) => /** @type {Element} */ (event.target).matches(":focus-visible") && this.reveal(node.id);
    return h("div.node", {
      key: node.id,
      "data-step": node.id,
      class: `${node.tone} ${selected ? "selected" : ""} ${box.height > NODE.height ? "group" : ""}`,
      style: { left: `${box.x}px`, top: `${box.y}px`, width: `${box.width}px`, height: `${box.height}px` },
    },
      h("button", { "aria-pressed": selected, title: node.preview, onclick: () => select({ step: node.id }), onfocus },
        h("strong", null, node.id.split("/").at(-1)),
        h("small", null, node.note)),
      editing && h("span.port", { title: "Drag to the step that should run after this one" }));
  }

  /**
   * @param {string} from
   * @param {string} to
   * @param {Box} end
   * @param {Box[]} all
   */
  #edge(from, to, end, all) {
    const { boxes, selection, select, editing } = this.#scene;
    const start = boxes.get(from);
    if (!start) return null;
    const d = edgePath(start, end, all);
    const selected = selection.edge?.[0] === from && selection.edge[1] === to;
    return h("g.edge", { key: `${from} ${to}`, "data-edge": `${from} ${to}`, class: selected && "selected" },
      h("path.line", { d }),
      editing && h("path.grip", { d, onclick: () => select({ edge: [from, to] }) }));
  }
}

/** @param {Element | null} element */
const stepAt = (element) => element?.closest("[data-step]")?.getAttribute("data-step") ?? undefined;
