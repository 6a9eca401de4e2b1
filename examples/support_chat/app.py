"""A support chat for two shops: streaming, stop, regenerate, and refunds that need approval."""

import argparse
import json
import os
import secrets
import tempfile
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from typing import Annotated

import uvicorn
from bot import ORDERS, bot
from fastapi import Body, Cookie, Depends, FastAPI, Header, HTTPException, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel
from scripted import script

from warmfront import AsyncClient, AsyncJob, AsyncSession, Budget, InvalidRequest, NotFound, Tenant
from warmfront.simulator import Simulator


class Visitor(BaseModel):
    shop: str
    customer: str


visitors: dict[str, Visitor] = {}
"""Stands in for your own sign-in."""


@asynccontextmanager
async def lifespan(app):
    async with AsyncClient() as client:
        yield {"client": client}


app = FastAPI(lifespan=lifespan)


@app.exception_handler(InvalidRequest)
@app.exception_handler(NotFound)
async def refusal(request, error):
    return JSONResponse({"detail": str(error)}, 404 if isinstance(error, NotFound) else 400)


async def signed_in(token: Annotated[str, Cookie()] = "") -> Visitor:
    if token not in visitors:
        raise HTTPException(401, "Sign in first.")
    return visitors[token]


Me = Annotated[Visitor, Depends(signed_in)]


async def own_chat(request: Request, me: Me, chat: str) -> AsyncSession:
    """The id begins with who is asking, so nobody can name another's chat."""
    return request.state.client.session(
        bot,
        id=f"{me.shop}/{me.customer}/{chat}",
        tenant=Tenant(me.shop, Budget(usd_per_day=20)),
        labels={"customer": me.customer},
        deps={"id": me.customer},
    )


async def own_job(request: Request, me: Me, job: str) -> AsyncJob:
    found = await request.state.client.job(job, bot)
    spec = (await found.info()).spec
    if (spec.tenant, spec.labels.get("customer")) != (me.shop, me.customer):
        raise NotFound(f"There is no job {job!r}.")
    return found


Chat = Annotated[AsyncSession, Depends(own_chat)]
Turn = Annotated[AsyncJob, Depends(own_job)]


@app.post("/api/sign-in")
async def sign_in(shop: Annotated[str, Body(embed=True)], response: Response):
    if shop not in ORDERS:
        raise HTTPException(404, "There is no such shop.")
    visitors[token := secrets.token_urlsafe()] = Visitor(shop=shop, customer="customer-1")
    response.set_cookie("token", token, httponly=True, samesite="strict")


@app.get("/api/chats")
async def chats(request: Request, me: Me):
    found = await request.state.client.sessions(tenant=me.shop, labels={"customer": me.customer})
    listed = [{"id": one.id.split("/")[-1], "used_at": one.used_at} for one in found]
    return {"shop": me.shop, "chats": listed}


@app.get("/api/chats/{chat}")
async def messages(request: Request, session: Chat):
    """The page replays the events of a turn in progress, so its replies are left out here."""
    running = None
    for job in (await session.job_ids())[-1:]:
        is_over = (await (await request.state.client.job(job)).info()).ended_at
        running = None if is_over else job
    shown = [
        {"role": m.role, "text": m.text, "tool": m.tool, "interrupted": m.interrupted}
        for m in await session.history(100)
        if m.text and (m.role == "user" or not running or m.job != running)
    ]
    return {"messages": shown, "running": running}


@app.post("/api/chats/{chat}/messages")
async def send(session: Chat, text: Annotated[str, Body(embed=True)]):
    return {"job": (await session.send(text, interrupt=True)).id}


@app.post("/api/chats/{chat}/regenerate")
async def regenerate(session: Chat):
    asked = [message for message in await session.history(100) if message.role == "user"]
    if not asked:
        raise HTTPException(400, "There is no answer to regenerate.")
    name = secrets.token_hex(8)
    fork = await session.fork(f"{session.id.rpartition('/')[0]}/{name}", before=asked[-1])
    await session.idle()
    return {"chat": name, "job": (await fork.send(asked[-1].text)).id}


@app.get("/api/jobs/{job}/events")
async def events(turn: Turn, last_event_id: Annotated[str, Header()] = "0"):
    async def stream():
        async for event in turn.events(after=last_event_id):
            # The other events are about costs and caches, which are no customer's business.
            if event.type.startswith(("text.", "tool.", "approval.", "job.")):
                shown = {"type": event.type, "text": event.text, "data": event.data}
                yield f"id: {event.id}\ndata: {json.dumps(shown)}\n\n"
            elif event.type in ("model.request.failed", "model.request.lost"):
                yield f'id: {event.id}\ndata: {{"type": "restart"}}\n\n'

    return StreamingResponse(stream(), media_type="text/event-stream")


@app.post("/api/jobs/{job}/stop")
async def stop(turn: Turn):
    await turn.cancel()


@app.get("/api/jobs/{job}/approvals")
async def approvals(turn: Turn):
    return [{"id": one.id, "arguments": one.arguments} for one in await turn.approvals()]


@app.post("/api/jobs/{job}/approvals/{approval}")
async def decide(
    turn: Turn, me: Me, approval: str, usd: Annotated[float | None, Body(embed=True)] = None
):
    """Here the visitor plays the supervisor too. A real shop would check that role."""
    if usd:
        await turn.approve(approval, by=f"supervisor of {me.shop}", arguments={"usd": usd})
    else:
        await turn.reject(approval, "Ask for a photo first.", by=f"supervisor of {me.shop}")


app.mount("/", StaticFiles(directory=Path(__file__).parent / "static", html=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--live", action="store_true", help="use your key, or your cluster")
    parser.add_argument("--port", type=int, default=8000)
    options = parser.parse_args()
    with ExitStack() as stack:
        if not options.live:
            print("The provider is simulated, and its replies are scripted. --live uses your key.")
            home = stack.enter_context(tempfile.TemporaryDirectory())
            os.environ.pop("WARMFRONT_REDIS_URL", None)
            os.environ.update(
                stack.enter_context(Simulator(script, keep_requests=False)).env(),
                WARMFRONT_HOME=home,
                WARMFRONT_CLAUDE_PLATFORM="anthropic",
                SUPPORT_DATABASE=f"{home}/refunds.sqlite",
            )
        uvicorn.run(app, port=options.port, timeout_graceful_shutdown=1)


if __name__ == "__main__":
    main()
