// Each tab holds its own work in sessionStorage, so no tab can overwrite another's. A copy in localStorage
// outlives the tab. Every write takes a new key there, and a new tab starts from the latest one.
const TEXT = "shardscope.text", KEY = "shardscope.key", LATEST = "shardscope.latest", COPY = "shardscope.copy "

const keyFor = label => COPY + JSON.stringify({time: Date.now(), label, tab: Math.random()})
const about = key => JSON.parse(key.slice(COPY.length))

// A review's text ends with its measurements, which start on this line.
const MEASUREMENTS = '\n  "runs": '
const withMeasurements = (brief, earlier) =>
  brief.slice(0, brief.indexOf(MEASUREMENTS)) + earlier.slice(earlier.indexOf(MEASUREMENTS))

// Storage throws when it is full, and when the browser forbids it.
function attempt(action) {
  try {
    action()
    return true
  } catch {
    return false
  }
}

const unpacked = bytes => new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text()

function save(text) {
  const href = URL.createObjectURL(new Blob([text]))
  Object.assign(document.createElement("a"), {href, download: "review.json"}).click()
}

class Work {
  key = ""
  text = ""
  /** Whether it came from an earlier visit, and not from this tab. */
  inherited = false
  /** In words, what the browser had no room for. */
  atRisk = ""

  constructor() {
    attempt(() => {
      if (sessionStorage.getItem(KEY) === null) this.inherited = this.take(localStorage.getItem(LATEST))
      this.key = sessionStorage.getItem(KEY)
      this.text = sessionStorage.getItem(TEXT) ?? ""
    })
    this.keepCopy()
  }

  take(key) {
    const text = localStorage.getItem(key) ?? ""
    sessionStorage.setItem(TEXT, text)
    sessionStorage.setItem(KEY, text && key)
    return text !== ""
  }

  /** A tab that started from the same copy removes it at its first change. */
  keepCopy() {
    attempt(() => {
      if (this.key && !localStorage.getItem(this.key)) localStorage.setItem(this.key, sessionStorage.getItem(TEXT))
    })
  }

  async keep({label, full, briefLabel, brief}) {
    const briefText = await unpacked(brief)
    this.text = full ? await unpacked(full) : withMeasurements(briefText, this.text)
    if (this.write(label, this.text) || !label) this.atRisk = ""
    else this.atRisk = this.write(briefLabel, briefText) ? "your measurements" : "your latest changes"
  }

  /** Without a label there is no work, and nothing is left in storage. */
  write(label, text) {
    const key = label && keyFor(label)
    const written = attempt(() => {
      localStorage.removeItem(this.key)
      if (key) localStorage.setItem(key, text)
      localStorage.setItem(LATEST, key)
      this.take(key)
      this.key = key
    })
    if (!written) attempt(() => localStorage.removeItem(key))
    this.keepCopy()
    return written
  }

  /** Leaves the copy where it is. */
  letGo() {
    this.key = this.text = ""
    this.write("", "")
  }

  others() {
    let keys = []
    attempt(() => keys = Object.keys(localStorage))
    return keys.filter(key => key.startsWith(COPY) && key !== this.key).sort().reverse()
  }
}

export function render({model, view}) {
  const root = document.createElement("div")
  root.className = "markup"
  root.innerHTML = model.html
  const part = selector => root.querySelector(selector)
  const work = new Work()

  function entry(key) {
    const item = part("template").content.firstElementChild.cloneNode(true), {time, label} = about(key)
    item.dataset.key = key
    item.firstElementChild.textContent = `${new Date(time).toLocaleString()}, ${label}`
    return item
  }

  function draw() {
    const others = work.others(), opening = work.inherited ? "Back from your last visit" : "Kept in this browser"
    part(".too-large").hidden = part(".at-risk").hidden = !work.atRisk
    part(".safe").hidden = Boolean(work.atRisk)
    part(".too-large span").textContent = work.atRisk
    part("dialog [data-action=save]").hidden = !(work.key || work.atRisk)
    part(".kept").hidden = !(work.inherited || (model.shown && (work.key || others.length)))
    part(".kept p").hidden = !work.key
    part(".summary").textContent = work.key && `${opening}: ${about(work.key).label}.`
    part("details").hidden = !(model.shown && others.length)
    part("summary").textContent = `Work from other tabs (${others.length})`
    part("ul").replaceChildren(...others.map(entry))
  }

  root.addEventListener("click", ({target, detail}) => {
    const key = target.closest("li")?.dataset.key
    const actions = {
      afresh: () => model.send_msg(["afresh"]),
      save: () => save(key ? localStorage.getItem(key) : work.text),
      reload: () => location.reload(),
      switch: () => attempt(() => work.take(key)) && location.reload(),
      forget: () => {
        if (confirm(`Forget ${about(key).label}? This cannot be undone.`)) localStorage.removeItem(key)
        draw()
      },
    }
    if (detail < 2) actions[target.dataset.action]?.()
  })
  async function receive(message) {
    if (message.kind === "keep") await work.keep(message).catch(() => work.atRisk = "your latest changes")
    else if (message.kind === "unreadable") work.letGo()
    else work.atRisk = "your latest changes"
    work.inherited = false
    draw()
  }
  // Unpacking takes time, and a later message must not overtake it.
  let inTurn = Promise.resolve()
  model.on("msg:custom", message => {
    if (message.kind !== "pong") inTurn = inTurn.then(() => receive(message)).catch(reportError)
  })
  model.on("shown", () => {
    work.inherited = false
    draw()
  })
  addEventListener("storage", () => {
    work.keepCopy()
    draw()
  })
  addEventListener("beforeunload", event => work.atRisk && event.preventDefault())

  watchConnection(model, view.model.document, part("dialog"), () => !work.atRisk)
  model.send_msg(["restore", work.text])
  draw()
  return root
}
