"""`get` as turnlog's own server has it: history's, which also reads files."""

from dataclasses import replace

from turnlog.capabilities.history.query.replies.shapes import FileReply
from turnlog.capabilities.subagents.operations.reading import FileReader, GetFileArguments
from turnlog.model.access import Caller

from .base import Tool, WithImage
from .schemas import fields_of


def with_files(get: Tool, files: FileReader) -> Tool:
    async def handle(caller: Caller, arguments: GetFileArguments) -> object:
        if not arguments.reads_file:
            return await get.handler(caller, arguments)
        shown = await files.read(caller, arguments)
        return WithImage(shown.reply, shown.reply["mimeType"] or "", shown.image) if shown.image else shown.reply

    return replace(get, arguments=GetFileArguments, output_fields=fields_of(FileReply), handler=handle)
