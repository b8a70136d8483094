#include "mcastd/config/lines.h"

#include "lib/address.h"

#include <ctype.h>
#include <iconv.h>

/* What word processors and web pages put in place of plain characters. */
static const struct {
	const char *fancy, *plain;
} stand_ins[] = {
	{ "\xef\xbb\xbf", "" },
	{ "\xe2\x80\x8b", "" },
	{ "\xc2\xa0", " " },
	{ "\xe2\x80\xaf", " " },
	{ "\xe2\x80\x9c", "\"" },
	{ "\xe2\x80\x9d", "\"" },
	{ "\xe2\x80\x98", "'" },
	{ "\xe2\x80\x99", "'" },
	{ "\xe2\x80\x93", "-" },
	{ "\r\r\n", "\n" },
	{ "\r\n", "\n" },
	{ "\r", "\n" },
	{ "\t", " " },
	{ "\f", " " },
	{ "\x1a", "" },
};

static const char *wide_encoding(const char *bytes, size_t length)
{
	if (length < 2)
		return NULL;
	if (!memcmp(bytes, "\xff\xfe", 2) || (bytes[0] && !bytes[1]))
		return "UTF-16LE";
	return !memcmp(bytes, "\xfe\xff", 2) || (!bytes[0] && bytes[1]) ? "UTF-16BE" : NULL;
}

/* Returns the length of the UTF-8 in OUT, which has room for twice LENGTH. */
static size_t to_utf8(const char *bytes, size_t length, char *out)
{
	const char *encoding = wide_encoding(bytes, length);
	iconv_t converter = encoding ? iconv_open("UTF-8", encoding) : NULL;
	size_t in_left = length, out_left = 2 * length;
	char *in = (char *)bytes, *end = out;
	bool converted = false;

	if (encoding && (intptr_t)converter != -1) {
		converted = iconv(converter, &in, &in_left, &end, &out_left) != (size_t)-1;
		iconv_close(converter);
	}
	if (converted)
		return (size_t)(end - out);
	memcpy(out, bytes, length);
	return length;
}

void lines_open(struct lines *lines, const char *bytes, size_t length)
{
	char *text = allocate(2 * length + 1, 1), *out = text;
	const char *in = text, *end = text + to_utf8(bytes, length, text);

	while (in < end) {
		size_t i = isprint((unsigned char)*in) ? COUNT_OF(stand_ins) : 0;

		while (i < COUNT_OF(stand_ins) &&
		       strncmp(in, stand_ins[i].fancy, strlen(stand_ins[i].fancy)) != 0)
			i++;
		if (i == COUNT_OF(stand_ins)) {
			*out++ = *in++;
			continue;
		}
		in += strlen(stand_ins[i].fancy);
		if (*stand_ins[i].plain)
			*out++ = *stand_ins[i].plain;
	}
	*out = '\0';
	*lines = (struct lines){ .text = text, .next = text, .end = out };
}

void lines_close(struct lines *lines)
{
	free(lines->text);
}

char *trim_blanks(char *text)
{
	size_t length;

	text += strspn(text, " ");
	for (length = strlen(text); length && text[length - 1] == ' ';)
		text[--length] = '\0';
	return text;
}

char *unquote(char *text)
{
	size_t length = strlen(text);

	if (length < 2 || !strchr("\"'", text[0]) || strchr(text + 1, text[0]) != text + length - 1)
		return text;
	text[length - 1] = '\0';
	return unquote(trim_blanks(text + 1));
}

/* Quotes protect # and ; and so do the brackets of a header. An apostrophe in a word does not. */
static char *find_comment(char *line)
{
	char *at = line;

	if (*at == '[' && strchr(at, ']'))
		at = strchr(at, ']');
	for (; *at && !strchr("#;", *at); at++)
		if (strchr("\"'", *at) && (at == line || strchr(" =:,", at[-1])) &&
		    strchr(at + 1, *at))
			at = strchr(at + 1, *at);
	return at;
}

/* In "239.1.1.1;239.1.1.2" the second group would silently become a comment. */
static bool hides_group(const char *line, const char *comment)
{
	const char *word = comment + 1;
	char copy[128];
	struct range range;
	struct cause unused;

	if (*comment != ';' || comment == line || comment[-1] == ' ')
		return false;
	word += strspn(word, " ");
	copy[0] = '\0';
	text_append(copy, sizeof(copy), "%.*s", (int)strcspn(word, " ,;"), word);
	return range_parse(copy, &range, &unused);
}

char *lines_next(struct lines *lines, struct cause *problem)
{
	char *line = lines->next, *end, *comment;

	problem->text[0] = '\0';
	if (line >= lines->end)
		return NULL;
	end = memchr(line, '\n', (size_t)(lines->end - line));
	if (!end)
		end = lines->end;
	*end = '\0';
	lines->next = end + 1;
	lines->number++;
	if (line + strlen(line) < end)
		fail(problem, "the line holds a NUL byte: this is not a text file");
	line += strspn(line, " ");
	comment = find_comment(line);
	if (hides_group(line, comment))
		fail(problem, "';' starts a comment: separate groups with commas, or put a space "
			      "before the comment");
	*comment = '\0';
	return trim_blanks(line);
}
