"""A chat page that shows cards, as a host does. It passes their calls to a real server, and records what they send."""

import asyncio

from tests.support.web import result_of, rpc

SESSION = "subagent.session"
CAPABILITIES = {"serverTools": {}, "openLinks": {}, "updateModelContext": {"text": {}}, "viewState": {"maxBytes": 999}}

_PAGE = """
<!doctype html><title>Chat</title><body style="margin: 0"><script>
const cards = [];
let place = document.body;
const post = (card, message) => card.frame.contentWindow?.postMessage({ jsonrpc: "2.0", ...message }, "*");
function add({ html, sandbox, hello, told }) {
  const frame = Object.assign(document.createElement("iframe"), { sandbox, srcdoc: html, title: "Card" });
  frame.style = "display: block; width: 100%; height: 40px; border: 0";
  place.append(frame);
  return new Promise((ready) => cards.push({ frame, hello, told, ready, sent: [], open: new Set() }));
}
const ask = (card, method) => new Promise((answered) => post(Object.assign(card, { answered }), { id: 0, method }));
async function settle(card) {
  do await Promise.all(card.open).then(() => ask(card, "ping"));
  while (card.open.size);
}
addEventListener("message", ({ source, data }) => {
  const card = cards.find(({ frame }) => frame.contentWindow === source);
  const { id, method, params } = data;
  if (!method) return card.answered(data);
  card.sent.push(data);
  if (method === "ui/initialize") post(card, { id, result: card.hello });
  else if (method === "ui/notifications/size-changed") card.frame.style.height = `${params.height}px`;
  else if (method === "ui/notifications/initialized") {
    for (const [name, params] of card.told) post(card, { method: `ui/notifications/${name}`, params });
    card.ready(cards.indexOf(card));
  } else if (method === "tools/call") {
    const call = callTool(params).then((answer) => (post(card, { id, ...answer }), card.open.delete(call)));
    card.open.add(call);
  } else post(card, { id, result: {} });
});
</script>
"""


class Chat:
    """Its clock runs, and `Card.pass_time` moves it on. The server is never asked to wait for a card."""

    def __init__(self, page, server, token):
        self.page, self.server, self.token = page, server, token
        self.broken = False

    @staticmethod
    async def prepare(page):
        """One page serves one chat after the other, since a new one costs more than a test."""
        page.errors = []
        page.on("pageerror", lambda error: page.errors.append(str(error)))
        await page.expose_function("callTool", lambda params: page.call_tool(params))
        await page.clock.install()
        await page.route("http://localhost/", lambda route: route.fulfill(body=_PAGE, content_type="text/html"))

    @classmethod
    async def open(cls, page, server, token=None):
        chat = cls(page, server, token or server.token())
        listed = {tool["name"]: tool for tool in (await chat._rpc("tools/list"))["tools"]}
        (uri,) = (tool["_meta"]["ui"]["resourceUri"] for tool in listed.values() if "ui" in tool["_meta"])
        chat.html = (await chat._rpc("resources/read", uri=uri))["contents"][0]["text"]

        async def call_tool(params):
            if chat.broken or params["name"] not in listed:
                return {"error": {"code": -32000, "message": "The host could not call that."}}
            return {"result": await chat.call(params["name"], **params["arguments"] | {"waitSeconds": 0})}

        page.call_tool = call_tool
        await page.goto("http://localhost/")
        return chat

    async def _rpc(self, method, **params):
        return result_of(await rpc(self.server.http, self.token, method, params))

    async def call(self, name, /, **arguments):
        return await self._rpc("tools/call", name=name, arguments=arguments)

    async def start(self, prompt, **arguments):
        """The card of a new session. Its call waits until the run ends or asks, unless `waitSeconds` says otherwise."""
        return await self.delegate(operation="start", target="standin", prompt=prompt, **arguments)

    async def delegate(self, shown=None, **arguments):
        return await self.show(arguments, await self.call(SESSION, **arguments), **shown or {})

    async def show(self, arguments=None, result=None, *, can=CAPABILITIES, same_origin=True, before="", **context):
        """`before` is a script that the host runs in the card's frame first."""
        told = [("tool-input", {"arguments": arguments})] * bool(arguments) + [("tool-result", result)] * bool(result)
        hello = {"protocolVersion": "2026-01-26", "hostCapabilities": can, "hostContext": context}
        html = self.html.replace("<head>", f"<head><script>{before}</script>", 1)
        sandbox = "allow-scripts allow-same-origin" if same_origin else "allow-scripts"
        card = {"html": html, "sandbox": sandbox, "hello": hello, "told": told}
        index = await self.page.evaluate("card => add(card)", card)
        frame = await (await self.page.evaluate_handle(f"cards[{index}].frame")).as_element().content_frame()
        return Card(self.page, index, frame, arguments, result)


class Card:
    def __init__(self, page, index, frame, arguments, result):
        self.page, self.frame, self.arguments, self.result = page, frame, arguments, result
        self.js = f"cards[{index}]"
        self.part = frame.locator

    @property
    def run(self):
        return self.result["structuredContent"]["run"]

    def button(self, name):
        return self.frame.get_by_role("button", name=name, exact=True)

    async def sent(self, method):
        await self.page.evaluate(f"settle({self.js})")
        return [each["params"] for each in await self.page.evaluate(f"{self.js}.sent") if each["method"] == method]

    async def notify(self, name, params):
        message = {"method": f"ui/notifications/{name}", "params": params}
        await self.page.evaluate(f"message => post({self.js}, message)", message)

    async def pass_time(self):
        """Moves the clock past the longest pause, and gives the calls that the card makes meanwhile."""
        before = len(await self.sent("tools/call"))
        await self.page.clock.run_for(20_000)
        return (await self.sent("tools/call"))[before:]

    async def shows(self, selector, text):
        """Waits for it, without the card's pauses."""
        async with asyncio.timeout(90):
            while text not in "\n".join(await self.part(selector).all_text_contents()):
                await self.pass_time()

    async def close(self):
        assert (await self.page.evaluate(f"ask({self.js}, 'ui/resource-teardown')"))["result"] == {}

    async def remove(self):
        await self.close()
        await self.page.evaluate(f"{self.js}.frame.remove()")
