/* Text in and text out, for the engine of rushlight.h. These functions are in the optional librushlight_chat.a. */
#ifndef RUSHLIGHT_CHAT_H
#define RUSHLIGHT_CHAT_H

#include "rushlight.h"

/* ---- Chats ---- */

/* A conversation, with the file's tokenizer and chat template. It serves one thread at a time. All strings are UTF-8,
 * and are copied. A call that fails changes nothing, and rushlight_error says why. */
typedef struct rushlight_chat rushlight_chat;

/* The engine must outlast the chat and its copies. */
RUSHLIGHT_API rushlight_status rushlight_chat_create(rushlight_engine* engine, rushlight_chat** chat);
/* Another chat with the same messages and settings. It shares the tokenizer, which is slow to read. */
RUSHLIGHT_API rushlight_status rushlight_chat_copy(const rushlight_chat* chat, rushlight_chat** other);
RUSHLIGHT_API void rushlight_chat_free(rushlight_chat* chat);

/* Adds a message. If the last is an assistant's, and calls no tool, the reply goes on from it. A model with no chat
 * template takes just one message, whose content is the text to continue. */
RUSHLIGHT_API rushlight_status rushlight_chat_add(rushlight_chat* chat, const char* role, const char* content);
/* Adds a message that has other fields too, such as `tool_calls`, as a JSON object. */
RUSHLIGHT_API rushlight_status rushlight_chat_add_json(rushlight_chat* chat, const char* message);
RUSHLIGHT_API size_t rushlight_chat_num_messages(const rushlight_chat* chat);
RUSHLIGHT_API rushlight_status rushlight_chat_remove(rushlight_chat* chat, size_t first, size_t count);

/* What the template is given besides the messages: a JSON array of tools, as transformers takes them, and a JSON object
 * of variables, such as {"enable_thinking": false}. NULL is none. */
RUSHLIGHT_API rushlight_status rushlight_chat_set_tools(rushlight_chat* chat, const char* tools);
RUSHLIGHT_API rushlight_status rushlight_chat_set_variables(rushlight_chat* chat, const char* variables);
/* Strings that end a reply, besides the model's `stop_strings`, and are left out of its text. */
RUSHLIGHT_API rushlight_status rushlight_chat_set_stops(rushlight_chat* chat, const char* const* stops, size_t count);

/* The prompt that a reply would read. The ids last until the next call on the chat. */
RUSHLIGHT_API rushlight_status rushlight_chat_tokenize(rushlight_chat* chat, const int32_t** ids, size_t* count);

/* ---- Replies ---- */

/* An answer, which is computed as it is read. It serves one thread at a time, and may outlast the chat and the
 * engine. */
typedef struct rushlight_reply rushlight_reply;

/* `request` may be NULL. The reply is not added to the chat. */
RUSHLIGHT_API rushlight_status rushlight_chat_reply(rushlight_chat* chat, const rushlight_request* request,
                                                    rushlight_reply** reply);
/* Gives one or more whole characters, or NULL after the last. NUL is left out, and so are special tokens unless
 * the chat has tools. `timeout` is that of rushlight_stream_next. */
RUSHLIGHT_API rushlight_status rushlight_reply_next(rushlight_reply* reply, double timeout, const char** piece);
/* All pieces so far. Like a piece, it lasts until the reply is read again. */
RUSHLIGHT_API const char* rushlight_reply_text(const rushlight_reply* reply);
/* For rushlight_stream_progress. It belongs to the reply. */
RUSHLIGHT_API const rushlight_stream* rushlight_reply_stream(const rushlight_reply* reply);
RUSHLIGHT_API void rushlight_reply_free(rushlight_reply* reply);

#endif
