/* This process as its kernel knows it, by the rules of ../../identity.py. */
#pragma once

#include "text.h"

void add_pid_namespace(Text *text);
void add_lineage(Text *text); /* itself and its ancestors, by which helpers are told from ranks */
