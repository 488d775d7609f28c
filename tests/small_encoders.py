"""Small random Parakeet, w2v-BERT and MMS models, saved as Transformers saves them."""

import json
import string

import tokenizers
import torch
import transformers
from safetensors.torch import save_file

SENTENCES = ["one two three, four five.", "Six seven eight nine zero", "the quick brown fox"]
SENTENCES += ["jumps over a lazy dog"]
MMS_LETTERS = {"eng": string.ascii_lowercase, "fas": "ابپتث", "srp-script_latin": "abcčć"}
MMS_LETTERS["srp-script_cyrillic"] = "абвгдђ"


def shaken(model):
    """Every weight matters, and the output varies from frame to frame."""
    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            if name.endswith("running_var"):
                tensor.uniform_(0.5, 2)
            elif tensor.is_floating_point():
                spread = tensor[0].numel() ** -0.5 * (1.5 if "subsampling" in name else 0.5)
                tensor.add_(torch.randn_like(tensor) * (0.03 if tensor.dim() == 1 else spread))
    return model.eval()


def small_parakeet(folder, head="tdt", layers=4):
    is_tdt = head == "tdt"
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="<unk>"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    backend.decoder = tokenizers.decoders.Metaspace()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=56, special_tokens=["<unk>", "<pad>"][: 1 + is_tdt], show_progress=False
    )
    backend.train_from_iterator(SENTENCES if is_tdt else [s.lower() for s in SENTENCES], trainer)
    backend.add_special_tokens(["<blank>" if is_tdt else "<pad>"])
    outputs = backend.get_vocab_size()
    encoder = {
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_hidden_layers": layers,
        "num_attention_heads": 2,
        "num_mel_bins": 32,
        "subsampling_conv_channels": 8,
        "scale_input": not is_tdt,
        "attention_bias": not is_tdt,
        "convolution_bias": not is_tdt,
    }
    torch.manual_seed(0)
    if is_tdt:
        config = transformers.ParakeetTDTConfig(
            encoder_config=encoder,
            vocab_size=outputs,
            blank_token_id=outputs - 1,
            pad_token_id=1,
            decoder_hidden_size=48,
        )
        model = shaken(transformers.ParakeetForTDT(config))
        model.joint.head.bias.data[outputs - 1] += 0.3
        model.joint.head.bias.data[outputs] -= 3  # Transformers never leaves a frame by force.
        model.generation_config.decoder_start_token_id = outputs - 1
        model.generation_config.suppress_tokens = list(range(outputs, outputs + 5))
    else:
        config = transformers.ParakeetCTCConfig(
            encoder_config=encoder, vocab_size=outputs, pad_token_id=outputs - 1
        )
        model = shaken(transformers.ParakeetForCTC(config))
    model.save_pretrained(folder)
    transformers.ParakeetProcessor(
        transformers.ParakeetFeatureExtractor(32),
        transformers.ParakeetTokenizer(
            tokenizer_object=backend, pad_token="<pad>", unk_token="<unk>"
        ),
    ).save_pretrained(folder)
    return model


def small_w2v_bert(folder, letters=None, layers=4):
    tokens = [*(letters or ""), "|", "[UNK]", "[PAD]"]
    config = transformers.Wav2Vec2BertConfig(
        hidden_size=64,
        output_hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=layers,
        num_attention_heads=2,
        conv_depthwise_kernel_size=7,
        left_max_position_embeddings=10,
        right_max_position_embeddings=3,
        vocab_size=len(tokens) if letters else None,
        pad_token_id=len(tokens) - 1,
    )
    torch.manual_seed(0)
    kind = transformers.Wav2Vec2BertForCTC if letters else transformers.Wav2Vec2BertModel
    (model := shaken(kind(config))).save_pretrained(folder)
    transformers.SeamlessM4TFeatureExtractor().save_pretrained(folder)
    if letters:
        (folder / "vocab.json").write_text(json.dumps({t: at for at, t in enumerate(tokens)}))
    return model


def small_mms(folder):
    """As facebook/mms-1b-all, it has a vocabulary and an adapter file for each language."""
    vocabularies = {
        language: {t: at for at, t in enumerate(["<pad>", "<s>", "</s>", "<unk>", "|", *letters])}
        for language, letters in MMS_LETTERS.items()
    }
    folder.mkdir(exist_ok=True)
    for seed, (language, vocabulary) in reversed(list(enumerate(vocabularies.items()))):
        config = transformers.Wav2Vec2Config(
            hidden_size=64,
            intermediate_size=128,
            num_hidden_layers=3,
            num_attention_heads=2,
            conv_dim=[32, 32, 32],
            conv_kernel=[40, 8, 4],
            conv_stride=[20, 4, 4],
            conv_bias=True,
            num_conv_pos_embeddings=16,
            num_conv_pos_embedding_groups=2,
            feat_extract_norm="layer",
            do_stable_layer_norm=True,
            adapter_attn_dim=8,
            vocab_size=len(vocabulary),
        )
        torch.manual_seed(seed)
        model = shaken(transformers.Wav2Vec2ForCTC(config))
        own = {k: v for k, v in model.state_dict().items() if "adapter" in k or "lm_head" in k}
        save_file(own, folder / f"adapter.{language}.safetensors")
    model.save_pretrained(folder)
    (folder / "vocab.json").write_text(json.dumps(vocabularies))
    transformers.Wav2Vec2Processor(
        transformers.Wav2Vec2FeatureExtractor(return_attention_mask=True),
        transformers.Wav2Vec2CTCTokenizer(folder / "vocab.json", target_lang="eng"),
    ).save_pretrained(folder)
    return model


BUILDERS = {
    "tdt": small_parakeet,
    "ctc": lambda folder: small_parakeet(folder, "ctc"),
    "w2v-bert": small_w2v_bert,
    "mms": small_mms,
}
