/* The methods of io.mcastd. Each finishes its call, or defers it to a task. */
#pragma once

#include "mcastd/api/call.h"

void methods_dispatch(struct call *call, const char *name);

void method_join(struct call *call);
void method_leave(struct call *call);
void method_list(struct call *call);
void method_watch(struct call *call);
void method_alloc(struct call *call);
void method_lookup(struct call *call);
void method_release(struct call *call);
void method_ports(struct call *call);
void method_reload(struct call *call);
void method_status(struct call *call);
void method_doctor(struct call *call);
void method_fabric(struct call *call);
void method_metrics(struct call *call);
