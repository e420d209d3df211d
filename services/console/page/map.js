// The map of GPUs. Only the part in view is drawn, so its cost does not grow with the cluster.

import { byId } from "./dom.js";
import { colour, number, title } from "./format.js";
import { PITCHES, cellsOf, fittingPitch, intoRacks, layOut, neighbour } from "./layout.js";

const FITTING_HEIGHT = 440;
const HINT = "Point at a node, or choose one with the arrow keys. Click or Enter explains its gang.";
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

export class GpuMap {
  #frame = byId("map");
  #canvas = this.#frame.querySelector("canvas");
  #racks = [];
  #layout = layOut([], 0, PITCHES[0]);
  #zoomed; // The pitch, once the user has chosen one.
  #cursor; // A node's name.
  #highlighted; // A gang's key.
  #explain;

  constructor(explain) {
    this.#explain = explain;
    this.#frame.addEventListener("scroll", () => this.draw());
    this.#frame.addEventListener("keydown", (event) => this.#press(event));
    this.#canvas.addEventListener("pointermove", (event) => this.#choose(this.#boxAt(event)));
    this.#canvas.addEventListener("pointerleave", () => this.#choose(undefined));
    this.#canvas.addEventListener("click", (event) => this.#click(event));
    byId("zoom-in").addEventListener("click", () => this.#zoom(1));
    byId("zoom-out").addEventListener("click", () => this.#zoom(-1));
    addEventListener("resize", () => this.#arrange());
  }

  update(nodes) {
    this.#racks = intoRacks(nodes);
    this.#arrange();
  }

  highlight(key) {
    if (key === this.#highlighted) return;
    this.#highlighted = key;
    this.draw();
  }

  draw() {
    const { clientWidth: width, clientHeight: height, scrollTop: top } = this.#frame;
    const canvas = this.#canvas;
    [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
    Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
    const pen = canvas.getContext("2d");
    pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, -top * devicePixelRatio);
    const theme = themeColours(canvas);
    const inView = (box) => box.y < top + height && box.y + box.h > top;
    for (const box of this.#layout.racks.filter(inView)) drawRack(pen, theme, box, this.#layout);
    const boxes = this.#layout.nodes.filter(inView);
    const has = ({ node }) => this.#highlighted in node.taken || this.#highlighted in node.reserved;
    const highlighted = this.#layout.nodes.some(has) && this.#highlighted;
    for (const box of boxes) drawNode(pen, theme, box, this.#layout.pitch, highlighted);
    const chosen = this.#chosen();
    if (chosen) {
      Object.assign(pen, { globalAlpha: 1, strokeStyle: theme.text, lineWidth: 1.5 });
      pen.strokeRect(chosen.x - 1, chosen.y - 1, chosen.w + 2, chosen.h + 2);
    }
    const idle = this.#racks.length ? HINT : "No node has GPUs.";
    const text = chosen ? describe(chosen.node) : idle;
    if (byId("node").textContent !== text) byId("node").textContent = text;
  }

  #arrange() {
    const width = this.#frame.clientWidth;
    const pitch = this.#zoomed ?? fittingPitch(this.#racks, width, FITTING_HEIGHT);
    this.#layout = layOut(this.#racks, width, pitch);
    this.#canvas.style.height = "0";
    byId("map-extent").style.height = `${this.#layout.height}px`;
    this.draw();
  }

  #zoom(steps) {
    const scrolled = this.#frame.scrollTop / (this.#layout.height || 1);
    this.#zoomed = PITCHES[PITCHES.indexOf(this.#layout.pitch) + steps] ?? this.#layout.pitch;
    this.#arrange();
    this.#frame.scrollTop = scrolled * this.#layout.height;
  }

  #chosen() {
    return this.#layout.nodes.find((box) => box.node.name === this.#cursor);
  }

  #choose(box) {
    if (box?.node.name === this.#cursor) return;
    this.#cursor = box?.node.name;
    this.draw();
  }

  #boxAt({ offsetX: x, offsetY }) {
    const y = offsetY + this.#frame.scrollTop;
    const inside = (box) => x >= box.x && x < box.x + box.w && y >= box.y && y < box.y + box.h;
    return this.#layout.nodes.find(inside);
  }

  #click(event) {
    const box = this.#boxAt(event);
    if (!box) return;
    const { pitch } = this.#layout;
    const [x, y] = [event.offsetX, event.offsetY + this.#frame.scrollTop];
    const cell = cellsOf(box, pitch).find((cell) => x < cell.x + pitch && y < cell.y + pitch);
    if (cell?.taken ?? cell?.reserved) this.#explain(cell.taken ?? cell.reserved);
  }

  #press(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const boxes = this.#layout.nodes, chosen = this.#chosen();
    if (event.key in ARROWS) {
      this.#reveal(chosen ? neighbour(boxes, chosen, ...ARROWS[event.key]) : boxes[0]);
    } else if (event.key === "Home" || event.key === "End") {
      this.#reveal(boxes.at(event.key === "Home" ? 0 : -1));
    } else if (event.key === "+" || event.key === "-") {
      this.#zoom(event.key === "+" ? 1 : -1);
    } else if (event.key === "Enter" && chosen) {
      const [key] = Object.keys({ ...chosen.node.taken, ...chosen.node.reserved });
      if (key) this.#explain(key);
    } else {
      return;
    }
    event.preventDefault();
  }

  #reveal(box) {
    if (!box) return;
    const frame = this.#frame, margin = 32;
    const lowest = box.y + box.h + margin - frame.clientHeight;
    frame.scrollTop = Math.min(Math.max(frame.scrollTop, lowest), box.y - margin);
    this.#choose(box);
  }
}

function describe(node) {
  const shares = (gpus, verb) =>
    Object.entries(gpus).map(([key, count]) => `${count} ${verb} ${title(key)}`);
  const uses = [...shares(node.taken, "used by"), ...shares(node.reserved, "reserved for")];
  const place = node.domain ? ` in ${node.domain}` : "";
  const state = node.usable ? "" : " (cordoned or down)";
  return `${node.name}${place}${state}, ${node.gpus} GPUs: ${uses.join(", ") || "none in use"}`;
}

// A canvas cannot read `light-dark()`, so an element resolves each colour for it.
function themeColours(element) {
  return Object.fromEntries(["rack", "free", "text", "muted"].map((name) => {
    element.style.color = `var(--${name})`;
    return [name, getComputedStyle(element).color];
  }));
}

function drawRack(pen, theme, { rack, x, y, w, h }, { padding, labelled }) {
  pen.fillStyle = theme.rack;
  pen.beginPath();
  pen.roundRect(x, y, w, h, padding);
  pen.fill();
  if (!labelled) return;
  const sum = (values) => values.reduce((total, value) => total + value, 0);
  const claimed = (node) => sum([...Object.values(node.taken), ...Object.values(node.reserved)]);
  const free = sum(rack.nodes.map((node) => node.usable * Math.max(node.gpus - claimed(node), 0)));
  const note = w > 130 ? `${number(free)} free` : "";
  pen.font = "500 11.5px Inter, system-ui, sans-serif";
  const room = w - 2 * padding - pen.measureText(note).width - 6;
  let name = rack.name || "No rack";
  while (name.length > 2 && pen.measureText(name).width > room) name = `…${name.slice(2)}`;
  Object.assign(pen, { fillStyle: theme.text, textAlign: "left" });
  pen.fillText(name, x + padding + 1, y + padding + 12);
  Object.assign(pen, { fillStyle: theme.muted, textAlign: "right" });
  pen.fillText(note, x + w - padding - 1, y + padding + 12);
}

function drawNode(pen, theme, box, pitch, highlighted) {
  const gap = pitch >= 12 ? 2 : Number(pitch >= 4);
  const size = pitch - gap;
  const square = (cell, inset, style) => {
    const [x, y, side] = [cell.x + (gap >> 1) + inset, cell.y + (gap >> 1) + inset, size - 2 * inset];
    pen.fillStyle = style;
    if (pitch < 9) return pen.fillRect(x, y, side, side);
    pen.beginPath();
    pen.roundRect(x, y, side, side, Math.max(pitch / 6 - inset, 1));
    pen.fill();
  };
  for (const cell of cellsOf(box, pitch)) {
    const dimmed = highlighted && cell.taken !== highlighted && cell.reserved !== highlighted;
    pen.globalAlpha = dimmed ? 0.22 : 1;
    const fill = cell.taken ? colour(cell.taken) : theme.free;
    if (cell.reserved) {
      square(cell, 0, colour(cell.reserved));
      const ring = Math.min(Math.ceil(size / 9), (size - 1) / 2);
      square(cell, ring, theme.rack);
      if (cell.taken) square(cell, pitch >= 9 ? ring + 1 : ring, fill);
    } else {
      square(cell, 0, fill);
    }
    if (!box.node.usable) {
      Object.assign(pen, { strokeStyle: theme.muted, lineWidth: 1 });
      pen.beginPath();
      pen.moveTo(cell.x + gap, cell.y + size);
      pen.lineTo(cell.x + size, cell.y + gap);
      pen.stroke();
    }
  }
}
