#include "mcastd/api/findings.h"

#include <stdarg.h>
#include <stdio.h>

void finding_add(json_t *findings, enum level level, const char *subject, const char *code,
		 const char *format, ...)
{
	static const char *const levels[] = { "ok", "warning", "fault" };
	char raw[1024], safe[1024];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(raw, sizeof(raw), format, arguments);
	va_end(arguments);
	json_array_append_new(findings, json_pack("{s:s, s:s, s:s, s:s}", "level", levels[level],
						  "subject", subject, "code", code, "detail",
						  text_escape(raw, safe, sizeof(safe))));
}
