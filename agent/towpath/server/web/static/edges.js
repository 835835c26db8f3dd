// Draws the lines of an environment graph, wherever the layout has put its nodes.

export function drawEdges() {
  const canvas = document.querySelector(".edges");
  if (!canvas) return;
  const origin = canvas.getBoundingClientRect();
  const isUpright = getComputedStyle(canvas.parentElement).flexDirection === "column";
  const nodes = new Map([...document.querySelectorAll("[data-node]")].map((one) => [one.dataset.node, one]));
  const paths = [];
  for (const node of nodes.values()) {
    for (const earlier of node.dataset.after.split(" ").filter((name) => nodes.has(name))) {
      const [from, to] = [nodes.get(earlier), node].map((one) => one.getBoundingClientRect());
      const path = document.createElementNS(canvas.namespaceURI, "path");
      path.setAttribute("d", (isUpright ? downwards : rightwards)(from, to));
      path.setAttribute("transform", `translate(${-origin.x} ${-origin.y})`);
      paths.push(path);
    }
  }
  canvas.replaceChildren(...paths);
}

function rightwards(from, to) {
  const [x1, y1, x2, y2] = [from.right, from.y + from.height / 2, to.x - 2, to.y + to.height / 2];
  const bend = (x1 + x2) / 2;
  return `M${x1} ${y1}C${bend} ${y1} ${bend - 6} ${y2} ${x2 - 6} ${y2}H${x2}m-6 -5l6 5l-6 5`;
}

// On a phone the nodes stand in one column, and the lines run beside it.
function downwards(from, to) {
  const [x, y1, y2] = [from.x, from.bottom - 24, to.y + 26];
  return `M${x} ${y1}q-16 0 -16 12V${y2 - 8}q0 8 8 8H${x - 2}m-5 -4l5 4l-5 4`;
}
