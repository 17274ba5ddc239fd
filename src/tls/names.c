/* Picking a server's identity by the name that a client asks for, from a sorted list. */
#include <openssl/x509v3.h>
#include <string.h>

#include "os/log.h"
#include "tls/context.h"

struct served_name {
    const char *text; /* in its identity's `names` */
    const struct identity *identity;
};

/* OpenSSL keeps one certificate for each type of key, so the first that is listed goes in last. */
static int in_order_of_use(const void *a, const void *b)
{
    const struct served_name *first = a;
    const struct served_name *second = b;

    return strcasecmp(first->text, second->text) ?: (int)(second->identity - first->identity);
}

static const struct served_name *first_not_before(const struct tls_context *context,
                                                  const char *name)
{
    const struct served_name *first = context->names;

    for (const struct served_name *end = first + context->name_count; first < end;) {
        const struct served_name *middle = first + (end - first) / 2;

        if (strcasecmp(middle->text, name) < 0)
            first = middle + 1;
        else
            end = middle;
    }
    return first;
}

/* Returns how many identities have exactly that name, or -ENOMEM. */
static int use_named(const struct tls_context *context, SSL *ssl, const char *name)
{
    const struct served_name *end = context->names + context->name_count;
    int count = 0;

    for (const struct served_name *at = first_not_before(context, name);
         at < end && strcasecmp(at->text, name) == 0; at++) {
        const struct identity *identity = at->identity;

        if (count++ == 0)
            SSL_certs_clear(ssl);
        if (!SSL_use_cert_and_key(ssl, identity->certificate, identity->key, identity->chain, 1))
            return -ENOMEM;
    }
    return count;
}

/* An exact name wins over a wildcard. With neither, the first identity stays. */
static int choose_identity(SSL *ssl, void *context)
{
    const char *name = SSL_get_servername(ssl, TLSEXT_NAMETYPE_host_name);
    const char *parent = name ? strchr(name, '.') : NULL;
    char wildcard[1 + TLSEXT_MAXLEN_host_name + 1];
    int count = name ? use_named(context, ssl, name) : 0;

    if (parent && count == 0) {
        weft_format(wildcard, sizeof wildcard, "*%s", parent);
        count = use_named(context, ssl, wildcard);
    }
    return count >= 0;
}

/* Returns whether it has any. */
static bool list_names(struct tls_context *context, const struct identity *identity)
{
    const size_t before = context->name_count;

    for (int i = 0; i < sk_GENERAL_NAME_num(identity->names); i++) {
        const GENERAL_NAME *name = sk_GENERAL_NAME_value(identity->names, i);

        if (name->type == GEN_DNS)
            context->names[context->name_count++] = (struct served_name){
                (const char *)ASN1_STRING_get0_data(name->d.dNSName), identity};
    }
    return context->name_count > before;
}

int tls_enable_choice(struct tls_context *context, const struct tls_settings *settings,
                      struct problem *problem)
{
    size_t most = 1;

    for (size_t i = 0; i < context->identity_count; i++) {
        struct identity *one = &context->identities[i];

        one->names = X509_get_ext_d2i(one->certificate, NID_subject_alt_name, NULL, NULL);
        most += one->names ? (size_t)sk_GENERAL_NAME_num(one->names) : 0;
    }
    context->names = calloc(most, sizeof *context->names);
    if (!context->names)
        return problem_no_memory(problem);
    for (size_t i = 0; i < context->identity_count; i++)
        if (!list_names(context, &context->identities[i]) && i > 0)
            weft_log(WEFT_WARNING, "the certificate has no DNS name, so it is never chosen", "file",
                     settings->identities[i].certificate, "fix", "give it a subjectAltName");
    qsort(context->names, context->name_count, sizeof *context->names, in_order_of_use);
    SSL_CTX_set_cert_cb(context->openssl, choose_identity, context);
    return 0;
}
