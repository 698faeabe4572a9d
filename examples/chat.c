/* A conversation with a language model, in which each line is a turn:  chat MODEL.pte */
#include <rushlight/chat.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check(rushlight_status status) {
  if (status != RUSHLIGHT_OK) fprintf(stderr, "%s\n", rushlight_error()), exit(1);
}

int main(int argc, char** argv) {
  if (argc != 2) return fputs("usage: chat MODEL.pte\n", stderr), 2;
  rushlight_engine* engine;
  rushlight_chat* chat;
  check(rushlight_engine_load(argv[1], NULL, &engine));
  check(rushlight_chat_create(engine, &chat));
  for (char line[4096]; fgets(line, sizeof line, stdin); puts("")) {
    line[strcspn(line, "\n")] = 0;
    rushlight_reply* reply;
    check(rushlight_chat_add(chat, "user", line));
    check(rushlight_chat_reply(chat, NULL, &reply));
    for (const char* piece; check(rushlight_reply_next(reply, 0, &piece)), piece; fflush(stdout)) fputs(piece, stdout);
    check(rushlight_chat_add(chat, "assistant", rushlight_reply_text(reply)));
    rushlight_reply_free(reply);
  }
  rushlight_chat_free(chat);
  rushlight_engine_free(engine);
  return 0;
}
