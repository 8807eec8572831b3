"use strict";
// One filter narrows every table. The script only moves rows that the report wrote, and never builds markup.
const form = document.querySelector("#filter");
const count = (list) => list.length.toLocaleString("en");

// A table that shows the rows which match the filter, a page at a time.
class Listing {
  constructor(element) {
    [this.status, this.body, this.more] = ["output", "tbody", "button"].map((name) => element.querySelector(name));
    this.section = element.closest("section");
    this.noun = element.dataset.noun;
    this.page = Number(element.dataset.page);
    this.rows = [...this.body.rows, ...element.querySelector("template").content.children];
    this.more.addEventListener("click", () => {
      this.limit += 4 * this.page;
      this.show();
      saveView();
      // A hidden button would drop the keyboard's place.
      if (this.more.hidden) this.body.closest(".scroll").focus({ preventScroll: true });
    });
  }

  applyFilter(filter) {
    this.matches = this.rows.filter((row) => matchesFilter(row, this.section.id, filter));
    this.limit = this.page;
    this.show();
  }

  show(limit = this.limit) {
    const { rows, matches } = this;
    const shown = matches.slice(0, limit);
    this.body.replaceChildren();
    for (const row of shown) this.body.append(row);
    const summary = matches.length ? `Showing ${count(shown)} of ${count(matches)}` : `No ${this.noun} match the filter`;
    this.status.value = summary + (matches.length < rows.length ? ` (${count(rows)} in all)` : "");
    this.status.hidden = shown.length === rows.length;
    this.more.hidden = shown.length === matches.length;
  }
}

const listings = Array.from(document.querySelectorAll(".listing"), (element) => new Listing(element));
const podListings = ["moves", "held", "pending"].flatMap((id) => listings.filter(({ section }) => section.id === id));
const fields = [...form.querySelectorAll("[name]")];
const nodeDetails = document.querySelector("#nodes details");
// A small cluster has a table for each pool. A large one has heat maps, and one listing of all nodes.
const nodeListing = listings.find(({ section }) => section.id === "nodes");
const nodeRows = nodeListing?.rows ?? [...document.querySelectorAll(".pool tbody tr")];
const poolByNode = new Map(nodeRows.map(({ dataset }) => [dataset.node, dataset.pool]));
const textByRow = new Map();
const getFieldValues = () => Object.fromEntries(fields.map((field) => [field.name, field.value]));
const getWorkloadKey = ({ dataset }) => `${dataset.namespace}/${dataset.workload}`;

function getRowText(row) {
  if (!textByRow.has(row)) textByRow.set(row, Array.from(row.cells, (cell) => cell.textContent).join(" ").toLowerCase());
  return textByRow.get(row);
}

function matchesLocation({ dataset }, { pool, node }) {
  return [dataset.node, dataset.to].some((name) => (!node || name === node) && (!pool || poolByNode.get(name) === pool));
}

// A node has no namespace, so that field does not apply to it. Advice has no node, so it follows its workload's pods.
function matchesFilter(row, sectionId, filter) {
  const { namespace, kind = "", words, workloadKeys } = filter;
  const { dataset } = row;
  return (
    (!namespace || dataset.namespace === undefined || dataset.namespace === namespace) &&
    (!workloadKeys || (dataset.node === undefined ? workloadKeys.has(getWorkloadKey(row)) : matchesLocation(row, filter))) &&
    (!kind.startsWith(`${sectionId}:`) || kind === `${sectionId}:${dataset.kind}`) &&
    words.every((word) => getRowText(row).includes(word))
  );
}

// Returns the rows of the matching nodes.
function filterNodes(filter) {
  const matches = nodeRows.filter((row) => matchesFilter(row, "nodes", filter));
  const [names, pools] = ["node", "pool"].map((key) => new Set(matches.map(({ dataset }) => dataset[key])));
  for (const card of document.querySelectorAll(".pool")) card.hidden = !pools.has(card.dataset.pool);
  for (const row of document.querySelectorAll(".pool tbody tr")) row.hidden = !names.has(row.dataset.node);
  for (const cell of document.querySelectorAll(".heat a")) cell.classList.toggle("excluded", !names.has(cell.dataset.node));
  return matches;
}

function createCountLink(sectionId, noun, matches, rows) {
  const textContent = `${count(matches)} of ${count(rows)} ${rows.length === 1 ? noun.slice(0, -1) : noun}`;
  return Object.assign(document.createElement("a"), { href: `#${sectionId}`, textContent });
}

function applyFilter(values) {
  for (const field of fields) field.value = values[field.name] ?? "";
  const filter = getFieldValues();
  filter.words = filter.text.toLowerCase().split(/\s+/).filter(Boolean);
  if (filter.pool || filter.node) {
    const podRows = podListings.flatMap(({ rows }) => rows.filter((row) => matchesLocation(row, filter)));
    filter.workloadKeys = new Set(podRows.map(getWorkloadKey));
  }
  for (const listing of listings) listing.applyFilter(filter);
  const links = listings
    .filter((listing) => listing !== nodeListing)
    .map(({ section, noun, matches, rows }) => createCountLink(section.id, noun, matches, rows));
  if (nodeRows.length) links.unshift(createCountLink("nodes", "nodes", filterNodes(filter), nodeRows));
  const isActive = fields.some((field) => field.value);
  form.classList.toggle("active", isActive);
  form.querySelector("#matches").replaceChildren(...(isActive ? links.flatMap((link) => [link, " "]) : []));
  document.documentElement.style.setProperty("--filter-height", `${form.offsetHeight}px`);
}

// The view is stored in the history entry, so that Back and a reload restore the fields, the rows and the position.
function saveView() {
  const limits = listings.map(({ limit }) => limit);
  history.replaceState({ values: getFieldValues(), limits, isOpen: nodeDetails?.open, scrollY }, "");
}

function restoreView({ values = {}, limits = [], isOpen = false, scrollY }) {
  applyFilter(values);
  limits.forEach((limit, index) => listings[index]?.show((listings[index].limit = limit)));
  if (nodeDetails) nodeDetails.open = isOpen;
  if (scrollY !== undefined) scrollTo(0, scrollY);
}

// Filtering changes the height of every table, so this keeps the section at the top of the viewport in view.
function changeFilter(values) {
  const getOffset = (section, edge) => section.getBoundingClientRect()[edge] - form.getBoundingClientRect().bottom;
  const section = [...document.querySelectorAll("main section")].find((section) => getOffset(section, "bottom") > 40);
  const isScrolled = section && form.getBoundingClientRect().top <= 0;
  const offset = isScrolled ? Math.max(getOffset(section, "top"), 0) : 0;
  applyFilter(values);
  if (isScrolled) scrollBy(0, section.getBoundingClientRect().top - form.offsetHeight - offset);
  saveView();
}

form.addEventListener("input", () => changeFilter(getFieldValues()));
form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("reset", () => {
  changeFilter({});
  fields[0].focus({ preventScroll: true });
});
// The browser would restore the position before the rows, on a page of another height.
history.scrollRestoration = "manual";
// A link to a section creates an entry without a view, which inherits the current one.
addEventListener("popstate", () => (history.state ? restoreView(history.state) : saveView()));
for (const type of ["scrollend", "hashchange"]) addEventListener(type, saveView);
addEventListener("click", saveView, { capture: true });

document.querySelector("#nodes")?.addEventListener("click", (event) => {
  const node = event.target.closest("[data-node]")?.dataset.node;
  // Someone who drags across a name wants to copy it.
  if (node === undefined || !podListings.length || (!event.target.closest("a") && String(getSelection()))) return;
  event.preventDefault();
  history.pushState(null, "");
  applyFilter({ node });
  const { section } = podListings.find(({ matches }) => matches.length) ?? podListings[0];
  section.scrollIntoView();
  section.querySelector(".scroll").focus({ preventScroll: true });
  saveView();
});

// Paper has no button for more rows, and nothing to unfold.
let unfolded = [];
function layOutFor(paper) {
  for (const listing of listings) listing.show(paper ? Infinity : listing.limit);
  if (paper) unfolded.push(...document.querySelectorAll("details:not([open])"));
  for (const details of unfolded) details.open = paper;
  if (!paper) unfolded = [];
}
addEventListener("beforeprint", () => layOutFor(true));
addEventListener("afterprint", () => layOutFor(false));
matchMedia("print").addEventListener("change", ({ matches }) => layOutFor(matches));

form.hidden = !listings.length && !nodeRows.length;
restoreView(history.state ?? {});
