// Where the steps of a graph go: top to bottom by dependency depth, with a group's steps inside it.

/** @import { Positions } from "./types.js" */

/**
 * @typedef {object} GraphNode
 * @property {string} id
 * @property {string | null} parent The `parallel` or `call` step that holds it.
 * @property {string[]} after
 * @property {string} [loopTo]
 * @property {string} note What is written under its id.
 * @property {string} tone
 * @property {string} [preview] Shown on hover.
 */
/** @typedef {{ x: number, y: number, width: number, height: number }} Box */

export const NODE = { width: 184, height: 56 };
export const GAP = { x: 28, y: 44 };
const PADDING = 16;

/**
 * The steps that are done before the one with this id starts.
 * @param {Pick<GraphNode, "id" | "parent" | "after">[]} nodes
 * @param {string} id
 */
export function ancestors(nodes, id) {
  const byId = new Map(nodes.map((node) => [node.id, node]));
  const children = Map.groupBy(nodes, (node) => node.parent);
  /** @type {Set<string>} */
  const before = new Set();
  for (let outer = byId.get(id); outer; outer = outer.parent === null ? undefined : byId.get(outer.parent)) outer.after.forEach((it) => before.add(it));
  for (const done of before) {
    byId.get(done)?.after.forEach((earlier) => before.add(earlier));
    children.get(done)?.forEach((child) => before.add(child.id));
  }
  return before;
}

/**
 * Each step's depth among `nodes`. An edge that closes a cycle is ignored, since the editor must show those too.
 * @param {GraphNode[]} nodes
 */
function depths(nodes) {
  const byId = new Map(nodes.map((node) => [node.id, node]));
  /** @type {Map<string, number>} */
  const depth = new Map();
  /** @type {(id: string) => number} */
  const visit = (id) => {
    const node = byId.get(id);
    if (node && !depth.has(id)) {
      depth.set(id, -1);
      depth.set(id, 1 + Math.max(-1, ...node.after.map(visit)));
    }
    return depth.get(id) ?? -1;
  };
  nodes.forEach((node) => visit(node.id));
  return depth;
}

/**
 * @param {GraphNode[]} nodes
 * @param {Positions} saved Positions to keep, each relative to its group.
 * @returns {{ boxes: Map<string, Box>, positions: Positions }} Boxes on the canvas, and everyone's position to save.
 */
export function arrange(nodes, saved) {
  const families = Map.groupBy(nodes, (node) => node.parent);
  /** @type {Map<string, Box>} */
  const boxes = new Map();
  const box = (/** @type {GraphNode} */ node) => /** @type {Box} */ (boxes.get(node.id));

  /** @type {(parent: string | null) => { width: number, height: number }} */
  const place = (parent) => {
    const family = families.get(parent) ?? [];
    // Ids can repeat while they are being edited, and a group must not end up inside itself.
    families.delete(parent);
    for (const node of family) {
      const inside = place(node.id);
      const size = inside.width ? { width: inside.width + 2 * PADDING, height: NODE.height + inside.height + PADDING } : NODE;
      boxes.set(node.id, { x: 0, y: 0, ...size });
    }
    const depth = depths(family);
    const rows = [...Map.groupBy(family, (node) => depth.get(node.id) ?? 0)].sort(([a], [b]) => a - b).map(([, row]) => row);
    /** @type {Map<string, number>} */
    const centres = new Map();
    const reach = Math.max(...rows.map((row) => row.reduce((width, node) => width + box(node).width + GAP.x, -GAP.x))) / 2;
    let y = 0;
    for (const row of rows) {
      // A step wants to be under the middle of those that it follows, which also keeps edges from crossing.
      const wishes = new Map(row.map((node) => [node, mean(node.after.flatMap((id) => centres.get(id) ?? []))]));
      const wish = (/** @type {GraphNode} */ node) => wishes.get(node) ?? 0;
      let free = -Infinity;
      for (const node of row.sort((a, b) => wish(a) - wish(b))) {
        Object.assign(box(node), { x: Math.max(free, wish(node) - box(node).width / 2), y });
        free = box(node).x + box(node).width + GAP.x;
      }
      const excess = mean(row.map((node) => box(node).x + box(node).width / 2 - wish(node)));
      // Rows stay within the widest one, or a long graph would wander off sideways.
      const drift = Math.min(Math.max(excess, free - GAP.x - reach), box(row[0]).x + reach);
      for (const node of row) centres.set(node.id, (box(node).x -= drift) + box(node).width / 2);
      y += Math.max(...row.map((node) => box(node).height)) + GAP.y;
    }
    const left = Math.min(...family.map((node) => box(node).x));
    const kept = family.filter((node) => Object.hasOwn(saved, node.id));
    // Steps that were added by other means go below those that someone has placed.
    const below = Math.max(0, ...kept.map((node) => saved[node.id].y + box(node).height + GAP.y));
    const top = Math.min(...family.filter((node) => !Object.hasOwn(saved, node.id)).map((node) => box(node).y));
    for (const node of family) {
      const fresh = { x: Math.round(box(node).x - left), y: box(node).y - top + below };
      Object.assign(box(node), Object.hasOwn(saved, node.id) ? saved[node.id] : fresh);
    }
    return {
      width: Math.max(0, ...family.map((node) => box(node).x + box(node).width)),
      height: Math.max(0, ...family.map((node) => box(node).y + box(node).height)),
    };
  };
  place(null);

  const positions = Object.fromEntries([...boxes].map(([id, { x, y }]) => [id, { x, y }]));
  // A group comes before its steps, so it has been moved by the time that they are.
  for (const node of nodes) {
    const group = node.parent === null ? undefined : boxes.get(node.parent);
    if (group && boxes.has(node.id)) Object.assign(box(node), { x: group.x + PADDING + box(node).x, y: group.y + NODE.height + box(node).y });
  }
  return { boxes, positions };
}

/** @param {number[]} numbers */
const mean = (numbers) => numbers.reduce((sum, number) => sum + number, 0) / (numbers.length || 1);

/**
 * The curve from the bottom of one box to the top of another.
 * @param {Box} from
 * @param {Box} to
 * @param {Iterable<Box>} others It goes round any of these that it would pass behind.
 */
export function edgePath(from, to, others) {
  const [x1, y1, x2, y2] = [from.x + from.width / 2, from.y + from.height, to.x + to.width / 2, to.y - 3];
  let lane = Infinity;
  if (y2 - y1 > NODE.height + GAP.y) {
    for (const { x, y, width, height } of others) {
      if (y > y1 && y + height < y2 && x < Math.max(x1, x2) && x + width > Math.min(x1, x2)) lane = Math.min(lane, x - GAP.x / 2);
    }
  }
  if (lane === Infinity) {
    const pull = Math.max(24, Math.abs(y2 - y1) / 2);
    return `M${x1} ${y1}C${x1} ${y1 + pull} ${x2} ${y2 - pull} ${x2} ${y2}`;
  }
  const turn = GAP.y;
  return `M${x1} ${y1}C${x1} ${y1 + turn} ${lane} ${y1} ${lane} ${y1 + turn}V${y2 - turn}C${lane} ${y2} ${x2} ${y2 - turn} ${x2} ${y2}`;
}

/**
 * The way back from a step to the one that it rewinds to, down the right side.
 * @param {Box} from
 * @param {Box} to
 * @param {Box[]} others
 */
export function loopPath(from, to, others) {
  const [y1, y2] = [from.y + NODE.height / 2, to.y + NODE.height / 2];
  const between = others.filter((box) => box.y >= to.y && box.y <= from.y);
  const lane = Math.max(...[from, to, ...between].map((box) => box.x + box.width)) + GAP.x;
  return `M${from.x + from.width} ${y1}H${lane - 12}q12 0 12 -12V${y2 + 12}q0 -12 -12 -12H${to.x + to.width + 3}`;
}
